"""Where a benchmark's data comes from: a registered data set, or a path."""

import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from uqbench.data.dataset import Data, Dataset
from uqbench.data.preprocessing import Geometry
from uqbench.errors import BadInput, unknown
from uqbench.plugins import Registry
from uqbench.storage import data_folder
from uqbench.userdata.images import conform_array
from uqbench.userdata.source import Source, open_source


class Registered:
    """A data set plugin, behind the interface of the readers for users' own files."""

    def __init__(self, dataset: Dataset) -> None:
        self.dataset = dataset
        self.name, self.splits = dataset.name, dataset.splits
        self.columns: list[str] | None = None
        self.notes: list[str] = []
        self._loaded: dict[str, Data] = {}

    @property
    def class_names(self) -> list[str]:
        first = self._read(self.splits[0])
        if first.labels is None:
            raise BadInput(f"{self.name} has no labels, so it can only be an OoD set.")
        names = self.dataset.class_names or first.class_names
        return list(names or map(str, range(int(first.labels.max()) + 1)))

    def native_shape(self) -> tuple[int, ...]:
        shape = self._read(self.splits[0]).inputs.shape[1:]
        return (*shape, 1) if len(shape) == 2 else shape

    def load(self, split: str, geometry: Geometry | None) -> Data:
        data = self._read(split)
        if geometry is None or data.inputs.ndim == 2:
            return data
        fingerprint = f"{data.inputs_digest()} {geometry.model_dump_json()}"
        return replace(data, inputs=conform_array(data.inputs, geometry), fingerprint=fingerprint)

    def _read(self, split: str) -> Data:
        if split not in self._loaded:
            file = data_folder() / f"{self.name}-{split}.npz"
            data = _read_npz(file) if file.exists() else self.dataset.load(split)
            data = replace(data, class_names=self.dataset.class_names or data.class_names)
            data.check(str(file) if file.exists() else f"The {split} split of {self.name}")
            self._loaded[split] = data
        return self._loaded[split]


def _read_npz(file: Path) -> Data:
    try:
        with np.load(file, allow_pickle=False) as arrays:
            return Data(arrays["images"], arrays["labels"])
    except (
        OSError,
        ValueError,
        KeyError,
        TypeError,
        EOFError,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        raise BadInput(
            f"{file} is damaged, or is not an npz file with `images` and `labels` ({error}). "
            "Replace or remove it."
        ) from error


Origin = Registered | Source


class Origins:
    """Opens the names in a benchmark. Paths are relative to `base`."""

    def __init__(self, registry: Registry, base: Path, skip_bad: bool = False) -> None:
        self.registry, self.base, self.skip_bad = registry, base, skip_bad

    def defaults(self, name: str) -> dict[str, Any]:
        dataset = self.registry.datasets.get(name.lower())
        return dataset.defaults if dataset else {}

    def open(
        self,
        name: str,
        *,
        labelled: bool = False,
        group: str | None = None,
        columns: Sequence[str] | None = None,
    ) -> tuple[Origin, str | None]:
        """The origin, and the split if the name is of the form "cifar10:train"."""
        stem, _, split = name.lower().partition(":")
        if dataset := self.registry.datasets.get(stem):
            if split and split not in dataset.splits:
                raise unknown(f"split of {stem}:", split, dataset.splits)
            if labelled and group:
                raise BadInput(f"`group` is for your own files, and {stem} is a built-in data set.")
            origin = Registered(dataset())
            if (self.base / name).exists():
                origin.notes.append(
                    f"{name} is the built-in data set here, and not your files of that name. "
                    f"For those, write ./{name}"
                )
            return origin, split or None
        path = self.base / Path(name).expanduser()
        if path.exists():
            source = open_source(
                path, labelled=labelled, group=group, skip_bad=self.skip_bad, columns=columns
            )
            return source, None
        if "/" in name or path.suffix:
            raise BadInput(f"There is no file or folder {path}.")
        raise self.registry.missing("data set", stem, self.registry.datasets)
