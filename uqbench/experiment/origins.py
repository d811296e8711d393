"""Where a benchmark's data comes from: a registered data set, or a path."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from uqbench.inputs.archives import Archive
from uqbench.inputs.images.conversion import conform_arrays
from uqbench.inputs.images.files import ImageFiles
from uqbench.inputs.images.lists import OPENOOD_LISTS
from uqbench.inputs.opening import Reader, open_user_data
from uqbench.inputs.outputs.checking import OutputsLayout
from uqbench.inputs.reader import Catalogue, Reading, printable
from uqbench.inputs.tables import some
from uqbench.interface.dataset import Data, Dataset
from uqbench.interface.preprocessing import Geometry
from uqbench.messages.errors import BadInput, DataUnavailable, unknown
from uqbench.plugins.registry import Registry
from uqbench.store.files import data_folder


class Registered:
    """A data set plugin, behind the interface of the readers for users' own files.

    A split comes from its npz in the data folder, or else from the plugin: from its
    `image_files` or its `load`.
    """

    def __init__(self, dataset: Dataset, skip_bad: bool = False) -> None:
        self.dataset, self.skip_bad = dataset, skip_bad
        self.name, self.splits = dataset.name, dataset.splits
        self.columns: list[str] | None = None
        self.outputs: OutputsLayout | None = None
        self.notes: list[str] = []
        self._opened: dict[str, Data | ImageFiles] = {}
        self._classes: dict[str, str] = {}
        """The class of each image file, by its id."""

    @property
    def class_names(self) -> list[str]:
        first = self._open(self.splits[0])
        if isinstance(first, ImageFiles):
            return self._file_classes()
        if first.labels is None:
            raise BadInput(f"{self.name} has no labels, so it can only be an OoD set.")
        return list(first.class_names or map(str, range(int(first.labels.max()) + 1)))

    def native_shape(self) -> tuple[int, ...]:
        first = self._open(self.splits[0])
        shape = first.native_shape() if isinstance(first, ImageFiles) else first.inputs.shape[1:]
        return (*shape, 1) if len(shape) == 2 else shape

    def load(self, split: str, geometry: Geometry | None) -> Data:
        source = self._open(split)
        if isinstance(source, ImageFiles):
            data, names = source.load(split, geometry), self._file_classes()
            self.notes += [note for note in source.notes if note not in self.notes]
            index = {name: position for position, name in enumerate(names)}
            labels = np.array([index[self._classes[each]] for each in data.ids or ()])
            return replace(data, labels=labels, class_names=names)
        if geometry is None or source.inputs.ndim == 2:
            return source
        fingerprint = f"{source.inputs_digest()} {geometry.model_dump_json()}"
        inputs = conform_arrays([source.inputs], geometry)
        return replace(source, inputs=inputs, fingerprint=fingerprint, hashes=None)

    def _file_classes(self) -> list[str]:
        """In the order in which they were met, so that a later split renumbers none."""
        return list(dict.fromkeys([*(self.dataset.class_names or ()), *self._classes.values()]))

    def _open(self, split: str) -> Data | ImageFiles:
        if split in self._opened:
            return self._opened[split]
        file = data_folder() / f"{self.name}-{split}.npz"
        if not file.exists() and (files := self.dataset.image_files(split)) is not None:
            self._opened[split] = self._list(split, files)
        else:
            data = _read_npz(file, self.notes) if file.exists() else self.dataset.load(split)
            data = replace(data, class_names=self.dataset.class_names or data.class_names)
            data.check(str(file) if file.exists() else f"The {split} split of {self.name}")
            self._opened[split] = data
        return self._opened[split]

    def _list(self, split: str, classes: dict[Path, str]) -> ImageFiles:
        root = data_folder()
        if not classes:
            raise BadInput(f"The folder of {self.name} in {root} has no {split} images.")
        ids = [printable(file.as_posix().removeprefix(f"{root.as_posix()}/")) for file in classes]
        self._classes |= sorted(zip(ids, classes.values(), strict=True), key=lambda pair: pair[1])
        reading = Reading(root, labelled=True, skip_bad=self.skip_bad)
        catalogue = Catalogue(ids, splits=[split] * len(ids))
        return ImageFiles(reading, catalogue, list(classes), [], self.name)


def _read_npz(file: Path, notes: list[str]) -> Data:
    try:
        archive = Archive(file)
        if "images" not in archive.keys:
            raise BadInput(f"It has the arrays {some(archive.keys)}.")
        data = Data(archive["images"], archive.get("labels"))
    except BadInput as error:
        raise BadInput(
            f"{file} is damaged, or is not an npz file with `images` and `labels`. {error} "
            "Replace or remove it."
        ) from error
    if (names := archive.get("names")) is not None:
        data = replace(data, ids=names.ravel().astype(str).tolist())
    notes += archive.unused()
    return data


Origin = Registered | Reader


class Origins:
    """Opens the names in a benchmark. Paths start from `base`, and those in lists from `root`."""

    def __init__(
        self, registry: Registry, base: Path, skip_bad: bool = False, root: Path | None = None
    ) -> None:
        self.registry, self.base, self.skip_bad = registry, base, skip_bad
        self.root = None if root is None else base / Path(root).expanduser()

    def defaults(self, name: str) -> dict[str, Any]:
        dataset = self._dataset(name)
        return dataset.defaults if dataset else {}

    def _dataset(self, name: str) -> type[Dataset] | None:
        dataset = self.registry.datasets.get(name.lower().partition(":")[0])
        own = dataset and (self.base / name).exists()
        return None if own else dataset

    def open(
        self,
        name: str,
        *,
        labelled: bool = False,
        group: str | None = None,
        columns: Sequence[str] | None = None,
        logits: bool = True,
        width: int | None = None,
    ) -> tuple[Origin, str | None]:
        """The origin, and the split if the name is of the form "cifar10:train"."""
        stem, _, split = name.lower().partition(":")
        if dataset := self._dataset(name):
            if split and split not in dataset.splits:
                raise unknown(f"split of {stem}:", split, dataset.splits)
            if labelled and group:
                raise BadInput(f"`group` is for your own files, and {stem} is a built-in data set.")
            origin = Registered(dataset(), self.skip_bad)
            if (self.base / name).exists():
                origin.notes.append(
                    f"{name} is the built-in data set here, and not your files of that name. "
                    f"For those, write ./{name}"
                )
            return origin, split or None
        path = self.base / Path(name).expanduser()
        if path.suffix.lower() == ".txt" and not path.exists():
            path = self._list_under_root(Path(name), path)
        if path.exists():
            source = open_user_data(
                path,
                labelled=labelled,
                group=group,
                skip_bad=self.skip_bad,
                columns=columns,
                logits=logits,
                root=self.root,
                width=width,
            )
            return source, None
        if "/" in name or path.suffix:
            raise BadInput(f"There is no file or folder {path}.")
        raise self.registry.missing("data set", stem, self.registry.datasets)

    def _list_under_root(self, name: Path, otherwise: Path) -> Path:
        if name.parts[0] != OPENOOD_LISTS:
            return self.root / name if self.root and (self.root / name).exists() else otherwise
        root = self.root or data_folder() / "openood"
        if not (root / name).exists():
            raise DataUnavailable(
                f"There is no {root / name}. OpenOOD's data goes in {root}: its lists in "
                f"{OPENOOD_LISTS}/, and the images in images_classic/ and images_largescale/. "
                "If it is elsewhere, name its folder with --root."
            )
        return root / name
