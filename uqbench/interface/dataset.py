"""The interface of a data set."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from uqbench.messages.errors import BadInput
from uqbench.store.files import digest
from uqbench.store.mapped import chunks_of, finite_rows


@dataclass(frozen=True)
class Data:
    """One split of a data set, as stored."""

    inputs: np.ndarray
    """uint8 images (N, H, W) or (N, H, W, 1 or 3), float features (N, D) or strings (N,). Numbers
    may be a memmap."""
    labels: np.ndarray | None = None
    """Class indices (N,). Data that is only ever out of distribution needs none."""
    ids: Sequence[str] | None = None
    """Stable text that names each input. By default, its position."""
    groups: Sequence[str] | None = None
    """Inputs of one group, such as a patient, stay in one split and count once in intervals."""
    class_names: Sequence[str] | None = None
    fingerprint: str | None = None
    """A hash of `inputs`, for loaders that know one and whose inputs are too big to read twice."""
    hashes: np.ndarray | None = None
    """The SHA-256 of each input, as uint8 (N, 32), for the same loaders."""
    sketches: np.ndarray | None = None
    """What uqbench's own readers keep of such inputs, to find those that are nearly the same."""
    texts: np.ndarray | None = None
    """The strings, once uqbench has put their tokens in `inputs`."""

    def check(self, where: str) -> None:
        """Refuse arrays that are not what the fields say."""
        inputs, labels = self.inputs, self.labels
        images = inputs.dtype == np.uint8 and (
            inputs.ndim == 3 or (inputs.ndim == 4 and inputs.shape[3] in (1, 3))
        )
        features = inputs.dtype.kind == "f" and inputs.ndim == 2
        texts = inputs.ndim == 1 and all(isinstance(each, str) for each in inputs)
        if not (images or features or texts):
            raise BadInput(
                f"{where} holds {inputs.dtype} inputs of shape {inputs.shape}. Expected uint8 "
                "images (N, H, W) or (N, H, W, 3), float features (N, D) or strings (N,)."
            )
        if inputs.size == 0:
            raise BadInput(f"{where} is empty.")
        if features and not (valid := finite_rows(inputs)).all():
            raise BadInput(f"{where} has a NaN or infinite feature in row {np.argmin(valid)}.")
        for name in ("labels", "ids", "groups"):
            values = getattr(self, name)
            if values is not None and len(values) != len(inputs):
                raise BadInput(f"{where} has {len(inputs)} inputs but {len(values)} {name}.")
        if self.ids is not None and len(set(self.ids)) != len(self.ids):
            raise BadInput(f"{where} gives two inputs the same id.")
        if labels is None:
            return
        if labels.ndim != 1 or labels.dtype.kind not in "iu" or labels.min() < 0:
            raise BadInput(f"{where} needs one label per input, a whole number from 0 up.")
        if self.class_names is not None and labels.max() >= len(self.class_names):
            raise BadInput(
                f"{where} has the label {labels.max()} but only {len(self.class_names)} classes."
            )

    def inputs_digest(self) -> str:
        # Not of the tokens, so that runs with different encoders have the same sets.
        if (texts := self.inputs if self.inputs.ndim == 1 else self.texts) is not None:
            return digest(texts.tolist())
        content = self.fingerprint or _hash_of(self.inputs)
        return digest(content, self.inputs.shape[:3], self.inputs.size, str(self.inputs.dtype))

    @cached_property
    def _known_hashes(self) -> np.ndarray:
        """Each input's, or None, as far as its subsets have needed them."""
        return np.full(len(self.inputs), None)


def _hash_of(array: np.ndarray) -> str:
    hashed = hashlib.sha256()
    for rows in chunks_of(array):
        hashed.update(np.ascontiguousarray(rows).data)
    return hashed.hexdigest()


class Dataset:
    """A named source of data. Subclass it in a plugin file and implement `load`."""

    name: ClassVar[str]
    splits: ClassVar[tuple[str, ...]] = ("train", "test")
    """What `load` accepts, out of "train", "validation" and "test". The engine makes the rest."""
    class_names: ClassVar[Sequence[str] | None] = None
    """By default, the labels' numbers."""
    credit: ClassVar[str] = ""
    """Who made the data. Reports show it."""
    defaults: ClassVar[dict[str, Any]] = {}
    """Benchmark keys that suit this data, used where a suite is silent."""

    def load(self, split: str) -> Data:
        """Return one split, or raise `DataUnavailable` with how to get it."""
        raise NotImplementedError

    def image_files(self, split: str) -> dict[Path, str] | None:
        """In place of `load`, for large images: each file with its class. uqbench decodes them."""
        return None
