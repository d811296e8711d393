"""npz archives as sources: images or features with labels, whole or as one array per split."""

import math
import re
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path

import numpy as np

from uqbench.data.preprocessing import Geometry
from uqbench.errors import BadInput
from uqbench.storage import digest
from uqbench.userdata import images
from uqbench.userdata.catalogue import (
    SPLIT_NAMES,
    Catalogue,
    Loaded,
    Request,
    Source,
    missing_group,
)
from uqbench.userdata.store import stamp, stored_images
from uqbench.userdata.tables import some

MAX_ARRAY_BYTES = 8 * 2**30
"""For arrays that are read into memory. uint8 images are streamed, and have no limit."""

_INPUTS = ("images", "features", "inputs", "x", "data", "image", "arr_0")
_LABELS = ("labels", "label", "y", "targets", "target", "arr_1")
_CLASS_NAMES = ("class_names", "classes")
_NOT_FINITE = "a feature is NaN or infinite"


def open_archive(request: Request) -> Source:
    with _reading(request.path), zipfile.ZipFile(request.path) as archive:
        keys = [name.removesuffix(".npy") for name in archive.namelist()]
    by_split = _keys_by_split(keys)
    parts = {split: roles for split, roles in by_split.items() if _first(roles, _INPUTS)}
    if not parts or (len(parts) > 1 and "" in parts):
        raise BadInput(
            f"{request.path} has the arrays {some(keys)}. Expected either 'images' or 'features' "
            "with 'labels', or a pair per split, such as 'train_images' and 'train_labels'."
        )
    key = _first(by_split.get("", {}), _CLASS_NAMES)
    order = _texts(_read(request.path, key)) if key and request.labelled else None
    if order and len(set(order)) < len(order):
        raise BadInput(f"{request.path} has a name twice in {key!r}.")
    arrays: dict[str, np.ndarray] = {}
    notes: list[str] = []
    ids, classes, splits, groups = [], [], [], []
    for split, roles in parts.items():
        key = _first(roles, _INPUTS)
        arrays[split] = inputs = as_inputs(_read(request.path, key), f"{key!r} in {request.path}")
        ids += [f"{split}/{row}" if split else str(row) for row in range(len(inputs))]
        splits += [split or "train"] * len(inputs)
        if request.labelled:
            if not (key := _first(roles, _LABELS)):
                raise BadInput(f"{request.path} has no {split or 'array'} 'labels': {some(keys)}.")
            classes += _classes(request.path, key, len(inputs), order)
        if key := _first(roles, [(request.group or "").lower()]):
            groups += _texts(_one_each(request.path, key, len(inputs)))
    if len({array.shape[1:] for array in arrays.values()}) > 1:
        shapes = {split: array.shape for split, array in arrays.items()}
        raise BadInput(f"The splits of {request.path} differ in shape: {shapes}.")
    if request.group and len(groups) < len(ids):
        missing_group(request, keys, notes)
        groups = []
    catalogue = Catalogue(ids, classes, splits, groups or None, order)
    return Arrays(request, catalogue, arrays, notes)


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
        if size > images.IN_MEMORY_BYTES and dtype == np.uint8 and shape[2:] and not transposed:
            row_bytes = size // shape[0]
            rows = (np.frombuffer(file.read(row_bytes), "u1", row_bytes) for _ in range(shape[0]))
            name, version = digest(str(path.resolve()), key), digest(stamp(path))
            return stored_images(name, version, shape[1:], shape[0], lambda: rows).pixels
        if size > MAX_ARRAY_BYTES:
            raise BadInput(f"{key!r} in {path} exceeds the limit of {MAX_ARRAY_BYTES >> 30} GB.")
        file.seek(0)
        return npy.read_array(file, allow_pickle=False)


def as_inputs(array: np.ndarray, name: str) -> np.ndarray:
    """A batch as float32 features (N, D), or as uint8 images (N, H, W, C)."""
    if array.dtype.kind not in "biuf" or array.ndim not in (2, 3, 4) or not array.size:
        raise BadInput(
            f"{name} is {array.dtype} of shape {array.shape}. "
            "Expected features (N, D), or images (N, H, W) or (N, H, W, C)."
        )
    if array.ndim == 2:
        with np.errstate(over="ignore"):
            return array.astype(np.float32, copy=False)
    if array.ndim == 3:
        array = array[..., None]
    elif array.shape[3] not in (1, 3, 4):
        if array.shape[1] not in (1, 3, 4):
            raise BadInput(f"{name} has the shape {array.shape}, but not 1, 3 or 4 channels.")
        array = array.transpose(0, 2, 3, 1)
    if array.dtype == np.uint8:
        return array
    # The type alone sets the scale, so that an image means the same in any company.
    white = 1 if array.dtype.kind in "bf" else 65535 if array.dtype == np.uint16 else 255
    if not (array.min() >= 0 and array.max() <= white):
        raise BadInput(
            f"{name} has values from {array.min():g} to {array.max():g}. {array.dtype} images must "
            f"run from 0 to {white}, and uint8 images from 0 to 255, without normalisation."
        )
    rows = (np.rint(pixels * (255 / white)) for pixels in array)
    return np.fromiter(rows, np.dtype((np.uint8, array.shape[1:])), len(array))


def _one_each(path: Path, key: str, count: int) -> np.ndarray:
    values = _read(path, key)
    if values.ndim == 2 and values.shape[1] > 1 and values.dtype.kind in "biuf":
        one_hot = np.isin(values, (0, 1)).all() and (values.sum(axis=1) == 1).all()
        values = values.argmax(axis=1) if one_hot else values
    if values.shape not in ((count,), (count, 1)):
        raise BadInput(f"{key!r} in {path} has the shape {values.shape}, for {count:,} inputs.")
    return values.ravel()


def _classes(path: Path, key: str, count: int, order: list[str] | None) -> list[str]:
    labels = _one_each(path, key, count)
    if labels.dtype.kind == "f":
        if not (whole := np.isfinite(labels) & (labels == np.floor(labels))).all():
            raise BadInput(f"{key!r} in {path} holds {labels[~whole][0]}, which is no class.")
        labels = labels.astype(np.int64)
    names = _texts(labels)
    if order is None:
        return names
    numbered = labels.dtype.kind in "iu"
    known = {str(index) if numbered else name: name for index, name in enumerate(order)}
    if strangers := sorted(set(names) - set(known)):
        raise BadInput(f"{key!r} in {path} holds {some(strangers)}, beyond its class names.")
    return [known[name] for name in names]


def _texts(values: np.ndarray) -> list[str]:
    return [
        value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)
        for value in values.ravel().tolist()
    ]


class Arrays(Source):
    def __init__(
        self,
        request: Request,
        catalogue: Catalogue,
        arrays: dict[str, np.ndarray],
        notes: Sequence[str],
    ) -> None:
        super().__init__(request, catalogue, notes)
        self._arrays = arrays
        self._shape = next(iter(arrays.values())).shape[1:]
        self.noun = "rows" if len(self._shape) == 1 else "images"
        if request.columns is not None and self._shape != (len(request.columns),):
            raise BadInput(
                f"{request.path} holds inputs of shape {self._shape}, "
                f"but the model takes {len(request.columns)} features."
            )

    def native_shape(self) -> tuple[int, ...]:
        return (*self._shape[:2], min(self._shape[2], 3)) if self._shape[1:] else self._shape

    def stream(self, geometry: Geometry | None) -> Iterator[np.ndarray | str]:
        rows = chain.from_iterable(self._arrays.values())
        if self._shape[1:]:
            fitting = self._require_images(geometry)
            return (images.conform_pixels(row, fitting) for row in rows)
        self._require_features(geometry)
        return (row if np.isfinite(row).all() else _NOT_FINITE for row in rows)

    def _load(self, split: str, members: list[int], geometry: Geometry | None) -> Loaded:
        parts = list(self._arrays.values())
        if self.request.labelled and split in self._arrays:
            parts = [self._arrays[split]]
        if self._shape[1:]:
            return Loaded(images.conform_arrays(parts, self._require_images(geometry)), {})
        self._require_features(geometry)
        features = np.concatenate(parts)
        valid = np.isfinite(features).all(axis=1)
        failures = {members[row]: _NOT_FINITE for row in np.flatnonzero(~valid).tolist()}
        return Loaded(features[valid] if failures else features, failures)
