"""npz archives as sources: images, features or logits with labels, whole or split by split."""

import math
import re
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path

import numpy as np

from uqbench.inputs.decoded import Loaded, stored_images
from uqbench.inputs.images import conversion, levels
from uqbench.inputs.labels import class_key
from uqbench.inputs.outputs.checking import (
    OutputsLayout,
    as_float32,
    checked_labels,
    checked_outputs,
)
from uqbench.inputs.reader import (
    SAMPLED_VALUES,
    SPLIT_NAMES,
    Catalogue,
    Reader,
    Reading,
    Survey,
    missing_group,
)
from uqbench.inputs.tables import some
from uqbench.interface.preprocessing import Geometry
from uqbench.messages.errors import BadInput
from uqbench.store import mapped
from uqbench.store.cache import stamp
from uqbench.store.files import digest

MAX_ARRAY_BYTES = 8 * 2**30
"""For arrays that are read into memory. uint8 images, features and logits are not."""

_INPUTS = ("images", "features", "inputs", "x", "data", "image", "arr_0")
_FEATURES = ("features", "feature", "feats", "embeddings")
_LOGITS = ("logits", "logit", "probabilities", "probs")
_LABELS = ("labels", "label", "y", "targets", "target", "arr_1")
_CLASS_NAMES = ("class_names", "classes")
_NOT_FINITE = "a feature is NaN or infinite"


class Archive:
    """An npz file's arrays, read on demand. It remembers which were."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with _reading(path), zipfile.ZipFile(path) as archive:
            self.keys = [name.removesuffix(".npy") for name in archive.namelist()]
        self._used: set[str] = set()

    def __getitem__(self, key: str) -> np.ndarray:
        self._used.add(key)
        return _read(self.path, key)

    def get(self, key: str) -> np.ndarray | None:
        return self[key] if key in self.keys else None

    def unused(self) -> list[str]:
        """A note that names the arrays which were never read, if there are any."""
        keys = [key for key in self.keys if key not in self._used]
        return [f"{self.path.name}: did not use {some(keys, len(keys))}."] if keys else []


def open_archive(reading: Reading) -> Reader:
    archive, path = Archive(reading.path), reading.path
    by_split = _keys_by_split(archive.keys)
    notes: list[str] = []
    arrays, layout = _inputs(archive, by_split, reading.logits, notes)
    key = _first(by_split[""], _CLASS_NAMES)
    order = _texts(archive[key]) if key and reading.labelled else None
    if order and len(set(order)) < len(order):
        raise BadInput(f"{path} has a name twice in {key!r}.")
    if layout and order and len(order) != layout.classes:
        raise BadInput(f"{path} has {len(order)} names in {key!r}, for {layout.classes} logits.")
    ids, classes, splits, groups = [], [], [], []
    for split, inputs in arrays.items():
        ids += [f"{split}/{row}" if split else str(row) for row in range(len(inputs))]
        splits += [split or "train"] * len(inputs)
        if reading.labelled:
            if not (key := _first(by_split[split], _LABELS)):
                raise BadInput(f"{path} has no {split or 'array'} 'labels': {some(archive.keys)}.")
            labels = _one_each(archive, key, len(inputs))
            if layout and not (order and labels.dtype.kind in "SU"):
                labels = checked_labels(labels, layout.classes, f"{key!r} in {path}")
            classes += _classes(labels, order, f"{key!r} in {path}")
        if key := _first(by_split[split], [(reading.group or "").lower()]):
            groups += _texts(_one_each(archive, key, len(inputs)))
    if reading.group and len(groups) < len(ids):
        missing_group(reading, archive.keys, notes)
        groups = []
    if layout and not order:
        order = [str(position) for position in range(layout.classes)]
    catalogue = Catalogue(ids, classes, splits, groups or None, order)
    return ArchivedArrays(reading, catalogue, arrays, layout, notes + archive.unused())


def _inputs(
    archive: Archive, by_split: dict[str, dict[str, str]], use_logits: bool, notes: list[str]
) -> tuple[dict[str, np.ndarray], OutputsLayout | None]:
    """Each split's inputs: a classifier's outputs if the archive has any, or else its data."""
    path, whole = archive.path, by_split[""]
    outputs = use_logits and (
        "head_weight" in whole or any(_first(roles, _LOGITS) for roles in by_split.values())
    )
    wanted = (*_LOGITS, *_FEATURES) if outputs else _INPUTS
    parts = {split: roles for split, roles in by_split.items() if _first(roles, wanted)}
    if not parts or (len(parts) > 1 and "" in parts):
        raise BadInput(
            f"{path} has the arrays {some(archive.keys)}. Expected 'images', 'features' or "
            "'logits' with 'labels', or those for each split: 'train_images', 'train_labels'."
        )
    arrays, layout = {}, None
    for split, roles in parts.items():
        if not outputs:
            key = _first(roles, _INPUTS)
            arrays[split] = as_inputs(archive[key], f"{key!r} in {path}")
            continue
        arrays[split], found, said = checked_outputs(
            archive.get(_first(roles, _FEATURES)),
            archive.get(_first(roles, _LOGITS)),
            archive.get(whole.get("head_weight", "")),
            archive.get(whole.get("head_bias", "")),
            f"{path.name} ({split})" if split else path.name,
            finite=False,
        )
        notes += said
        layout = layout or found
        if (found.width, found.classes) != (layout.width, layout.classes):
            raise BadInput(
                f"The splits of {path} differ: one has {layout.width} features and "
                f"{layout.classes} logits, but {split} has {found.width} and {found.classes}."
            )
    if len({array.shape[1:] for array in arrays.values()}) > 1:
        shapes = {split: array.shape for split, array in arrays.items()}
        raise BadInput(f"The splits of {path} differ in shape: {shapes}.")
    return arrays, layout


def _keys_by_split(keys: list[str]) -> dict[str, dict[str, str]]:
    """The archive's keys by split ("" for none) and role: "X_val" is the validation split's "x"."""
    found: dict[str, dict[str, str]] = {split: {} for split in ("", *SPLIT_NAMES.values())}
    for key in keys:
        words = re.split(r"[_\- ]", key.lower())
        split = next((SPLIT_NAMES[word] for word in words if word in SPLIT_NAMES), "")
        found[split]["_".join(word for word in words if word not in SPLIT_NAMES)] = key
    return found


def _first(roles: dict[str, str], names: Sequence[str]) -> str:
    return next((roles[name] for name in names if name and name in roles), "")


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
        if size > conversion.IN_MEMORY_BYTES and dtype == np.uint8 and shape[2:] and not transposed:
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


def as_inputs(array: np.ndarray, name: str) -> np.ndarray:
    """A batch as float32 features (N, D), or as images (N, H, W, C) of the type they have."""
    if array.dtype.kind not in "biuf" or array.ndim not in (2, 3, 4) or not array.size:
        raise BadInput(
            f"{name} is {array.dtype} of shape {array.shape}. "
            "Expected features (N, D), or images (N, H, W) or (N, H, W, C)."
        )
    if array.ndim == 2:
        return as_float32(array)
    if array.ndim == 3:
        array = array[..., None]
    elif array.shape[3] not in (1, 3, 4):
        if array.shape[1] not in (1, 3, 4):
            raise BadInput(
                f"{name} has the shape {array.shape}, but not 1, 3 or 4 channels. "
                "Keep the one or three bands that you need."
            )
        array = array.transpose(0, 2, 3, 1)
    return array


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


def _pixels_or_reason(pixels: np.ndarray, geometry: Geometry) -> np.ndarray | str:
    try:
        return conversion.conform_pixels(pixels, geometry)
    except conversion.UnreadableImage as error:
        return str(error)


class ArchivedArrays(Reader):
    def __init__(
        self,
        reading: Reading,
        catalogue: Catalogue,
        arrays: dict[str, np.ndarray],
        outputs: OutputsLayout | None,
        notes: Sequence[str],
    ) -> None:
        super().__init__(reading, catalogue, notes)
        self._arrays, self.outputs = arrays, outputs
        self._shape = next(iter(arrays.values())).shape[1:]
        self.noun = "rows" if len(self._shape) == 1 else "images"
        if reading.columns is not None and self._shape != (len(reading.columns),):
            raise BadInput(
                f"{reading.path} holds inputs of shape {self._shape}, "
                f"but the model takes {len(reading.columns)} features."
            )

    def native_shape(self) -> tuple[int, ...]:
        return (*self._shape[:2], min(self._shape[2], 3)) if self._shape[1:] else self._shape

    def survey(self) -> Survey:
        if not self._shape[1:]:
            return Survey()
        first = self._arrays.get("train", next(iter(self._arrays.values())))
        sample = first[:: 1 + len(first) // SAMPLED_VALUES]
        deep = sample if first.dtype not in (np.uint8, bool) else ()
        spreads = (levels.spread_of(each[..., :3], levels.white_of(first.dtype)) for each in deep)
        return Survey([self.native_shape()] * len(sample), [*filter(None, spreads)])

    def stream(self, geometry: Geometry | None) -> Iterator[np.ndarray | str]:
        rows = chain.from_iterable(self._arrays.values())
        if self._shape[1:]:
            fitting = self._require_images(geometry)
            return (_pixels_or_reason(row, fitting) for row in rows)
        self._require_features(geometry)
        return (row if np.isfinite(row).all() else _NOT_FINITE for row in rows)

    def _load(self, split: str, members: list[int], geometry: Geometry | None) -> Loaded:
        parts = list(self._arrays.values())
        if self.reading.labelled and split in self._arrays:
            parts = [self._arrays[split]]
        if self._shape[1:]:
            try:
                return Loaded(conversion.conform_arrays(parts, self._require_images(geometry)), {})
            except conversion.UnreadableImage as error:
                message = f"An image in {self.reading.path} cannot be used: {error}."
                raise BadInput(message) from error
        self._require_features(geometry)
        features = mapped.stacked(parts, sum(map(len, parts))) if parts[1:] else parts[0]
        valid = mapped.finite_rows(features)
        failures = dict.fromkeys(np.flatnonzero(~valid).tolist(), _NOT_FINITE)
        return Loaded(features[valid] if failures else features, failures)
