"""npz archives: inputs of any kind with their labels, whole or split by split."""

import math
import re
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

import numpy as np

from uqbench.inputs.catalogue import SPLIT_NAMES, Catalogue, FileReader, missing_group
from uqbench.inputs.decoded import stored_images
from uqbench.inputs.labels import checked_labels, class_key
from uqbench.inputs.reader import Reading
from uqbench.inputs.tables import some
from uqbench.messages.errors import BadInput
from uqbench.store import mapped
from uqbench.store.cache import stamp
from uqbench.store.files import digest

MAX_ARRAY_BYTES = 8 * 2**30
"""For arrays that are read into memory. uint8 images, features and logits are not."""
MOST_PIXELS_IN_MEMORY = 2**28

_INPUTS = ("images", "features", "inputs", "x", "data", "image", "arr_0")
_LABELS = ("labels", "label", "y", "targets", "target", "arr_1")
_CLASS_NAMES = ("class_names", "classes")


class Archive:
    """An npz file's arrays, read on demand. It remembers which were."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with _reading(path), zipfile.ZipFile(path) as archive:
            self.keys = [name.removesuffix(".npy") for name in archive.namelist()]
        self._by_split = _keys_by_split(self.keys)
        self._used: set[str] = set()

    def __getitem__(self, key: str) -> np.ndarray:
        self._used.add(key)
        return _read(self.path, key)

    def get(self, key: str) -> np.ndarray | None:
        return self[key] if key in self.keys else None

    def key(self, split: str, roles: Sequence[str]) -> str:
        """That of the first of these roles which the split has, or "". The split "" is none."""
        own = self._by_split[split]
        return next((own[role] for role in roles if role and role in own), "")

    def splits_with(self, roles: Sequence[str], *, required: bool = True) -> list[str]:
        splits = [split for split in self._by_split if self.key(split, roles)]
        if required and (not splits or (len(splits) > 1 and "" in splits)):
            raise BadInput(
                f"{self.path} has the arrays {some(self.keys)}. Expected 'images', 'features' or "
                "'logits' with 'labels', or those for each split: 'train_images', 'train_labels'."
            )
        return splits

    @cached_property
    def inputs(self) -> dict[str, np.ndarray]:
        """By split."""
        keys = {split: self.key(split, _INPUTS) for split in self.splits_with(_INPUTS)}
        return {split: numeric(self[key], f"{key!r} in {self.path}") for split, key in keys.items()}

    def unused(self) -> list[str]:
        """A note that names the arrays which were never read, if there are any."""
        keys = [key for key in self.keys if key not in self._used]
        return [f"{self.path.name}: did not use {some(keys, len(keys))}."] if keys else []


class ArchiveReader(FileReader):
    """The arrays of one kind of input in an archive, by split, with their labels and groups."""

    def __init__(
        self,
        kind: type,
        reading: Reading,
        archive: Archive,
        arrays: dict[str, np.ndarray],
        notes: Sequence[str] = (),
        logits: int | None = None,
    ) -> None:
        """With a number of `logits`, a label is a logit's position."""
        path, notes = archive.path, list(notes)
        if len({array.shape[1:] for array in arrays.values()}) > 1:
            shapes = {split: array.shape for split, array in arrays.items()}
            raise BadInput(f"The splits of {path} differ in shape: {shapes}.")
        self.arrays, self.shape = arrays, next(iter(arrays.values())).shape[1:]
        key = archive.key("", _CLASS_NAMES)
        order = _texts(archive[key]) if key and reading.labelled else None
        if order and len(set(order)) < len(order):
            raise BadInput(f"{path} has a name twice in {key!r}.")
        if logits and order and len(order) != logits:
            raise BadInput(f"{path} has {len(order)} names in {key!r}, for {logits} logits.")
        ids, classes, splits, groups = [], [], [], []
        for split, inputs in arrays.items():
            ids += [f"{split}/{row}" if split else str(row) for row in range(len(inputs))]
            splits += [split or "train"] * len(inputs)
            if reading.labelled:
                if not (key := archive.key(split, [(reading.label or "").lower(), *_LABELS])):
                    keys = some(archive.keys)
                    raise BadInput(f"{path} has no {split or 'array'} 'labels': {keys}.")
                labels = _one_each(archive, key, len(inputs))
                if logits and not (order and labels.dtype.kind in "SU"):
                    labels = checked_labels(labels, logits, f"{key!r} in {path}")
                classes += _classes(labels, order, f"{key!r} in {path}")
            if key := archive.key(split, [(reading.group or "").lower()]):
                groups += _texts(_one_each(archive, key, len(inputs)))
        if reading.group and len(groups) < len(ids):
            missing_group(reading, archive.keys, notes)
            groups = []
        if logits and not order:
            order = [str(position) for position in range(logits)]
        catalogue = Catalogue(ids, classes, splits, groups or None, order)
        super().__init__(kind, reading, catalogue, notes + archive.unused())
        if reading.columns is not None and self.shape != (len(reading.columns),):
            raise BadInput(
                f"{path} holds inputs of shape {self.shape}, "
                f"but the model takes {len(reading.columns)} features."
            )

    def arrays_of(self, split: str) -> list[np.ndarray]:
        own = self.reading.labelled and split in self.arrays
        return [self.arrays[split]] if own else list(self.arrays.values())


def _keys_by_split(keys: list[str]) -> dict[str, dict[str, str]]:
    """The archive's keys by split ("" for none) and role: "X_val" is the validation split's "x"."""
    found: dict[str, dict[str, str]] = {split: {} for split in ("", *SPLIT_NAMES.values())}
    for key in keys:
        words = re.split(r"[_\- ]", key.lower())
        split = next((SPLIT_NAMES[word] for word in words if word in SPLIT_NAMES), "")
        found[split]["_".join(word for word in words if word not in SPLIT_NAMES)] = key
    return found


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except BadInput:
        raise
    except MemoryError as error:
        raise BadInput(f"{path} has an array that does not fit in memory: {error}.") from error
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise BadInput(f"{path} is not a readable npz archive: {error}.") from error


def _read(path: Path, key: str) -> np.ndarray:
    with _reading(path), zipfile.ZipFile(path) as archive, archive.open(f"{key}.npy") as file:
        npy = np.lib.format
        first_version = npy.read_magic(file) == (1, 0)
        read_header = npy.read_array_header_1_0 if first_version else npy.read_array_header_2_0
        shape, transposed, dtype = read_header(file)
        size = math.prod(shape) * dtype.itemsize
        if dtype.hasobject:
            raise BadInput(
                f"{key!r} in {path} holds Python objects, which would run code when loaded. "
                "Save it as numbers, or as text with .astype(str)."
            )
        if size > (held := archive.getinfo(f"{key}.npy").file_size - file.tell()):
            raise BadInput(
                f"{key!r} in {path} is damaged: its header claims {size:,} bytes, and it has "
                f"{held:,}."
            )
        if size > MOST_PIXELS_IN_MEMORY and dtype == np.uint8 and shape[2:] and not transposed:
            row_bytes = size // shape[0]
            rows = (np.frombuffer(file.read(row_bytes), "u1", row_bytes) for _ in range(shape[0]))
            name, version = digest(str(path.resolve()), key), digest(stamp(path))
            return stored_images(name, version, shape, rows).inputs
        if size > mapped.LARGE_BYTES and len(shape) == 2 and not transposed:
            step = max(1, mapped.CHUNK_BYTES * shape[0] // size)
            counts = [min(step, shape[0] - at) for at in range(0, shape[0], step)]
            parts = (
                np.frombuffer(file.read(size // shape[0] * n), dtype).reshape(n, shape[1])
                for n in counts
            )
            return mapped.stacked(parts, shape[0])
        if size > MAX_ARRAY_BYTES:
            raise BadInput(f"{key!r} in {path} exceeds the limit of {MAX_ARRAY_BYTES >> 30} GB.")
        file.seek(0)
        return npy.read_array(file, allow_pickle=False)


def numeric(batch: np.ndarray, name: str) -> np.ndarray:
    if batch.dtype.kind not in "biuf" or batch.ndim not in (2, 3, 4) or not batch.size:
        raise BadInput(
            f"{name} is {batch.dtype} of shape {batch.shape}. "
            "Expected features (N, D), or images (N, H, W) or (N, H, W, C)."
        )
    return batch


def _one_each(archive: Archive, key: str, count: int) -> np.ndarray:
    values, path = archive[key], archive.path
    if values.ndim == 2 and values.shape[1] > 1 and values.dtype.kind in "biuf":
        one_hot = np.isin(values, (0, 1)).all() and (values.sum(axis=1) == 1).all()
        values = values.argmax(axis=1) if one_hot else values
    if values.shape not in ((count,), (count, 1)):
        raise BadInput(f"{key!r} in {path} has the shape {values.shape}, for {count:,} inputs.")
    return values.ravel()


def _classes(labels: np.ndarray, order: list[str] | None, where: str) -> list[str]:
    if labels.dtype.kind == "f":
        if not (whole := np.isfinite(labels) & (labels == np.floor(labels))).all():
            raise BadInput(f"{where} holds {labels[~whole][0]}, which is no class.")
        labels = labels.astype(np.int64)
    names = _texts(labels)
    if order is None:
        return names
    numbered = labels.dtype.kind in "iu"
    known = {str(at) if numbered else class_key(name): name for at, name in enumerate(order)}
    keys = {name: class_key(name) for name in set(names)}
    if strangers := sorted(name for name, key in keys.items() if key not in known):
        raise BadInput(f"{where} holds {some(strangers)}, beyond its class names.")
    return [known[keys[name]] for name in names]


def _texts(values: np.ndarray) -> list[str]:
    return [
        value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)
        for value in values.ravel().tolist()
    ]
