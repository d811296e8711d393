"""A data set plugin as a reader."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from uqbench.inputs.archives import Archive
from uqbench.inputs.catalogue import Catalogue, printable
from uqbench.inputs.images.files import ImageFiles
from uqbench.inputs.images.kind import Images
from uqbench.inputs.kinds import kind_of
from uqbench.inputs.reader import Reader, Reading
from uqbench.inputs.tables import some
from uqbench.interface.dataset import Data, Dataset
from uqbench.messages.errors import BadInput
from uqbench.plugins.registry import is_built_in
from uqbench.store.files import data_folder


class Registered(Reader):
    """A split comes from its npz in the data folder, or else from the plugin."""

    is_users_own = False

    def __init__(self, dataset: Dataset, skip_bad: bool = False) -> None:
        self.dataset, self.skip_bad, self.notes = dataset, skip_bad, []
        self.name, self.splits, self.credit = dataset.name, dataset.splits, dataset.credit
        self.is_published = is_built_in(type(dataset))
        self._opened: dict[str, Data | ImageFiles] = {}
        self._classes: dict[str, str] = {}
        """The class of each image file, by its id."""

    @property
    def kind(self) -> Any:
        first = self._any()
        return first.kind if isinstance(first, ImageFiles) else kind_of(first.inputs)

    @property
    def class_names(self) -> list[str]:  # type: ignore[override]
        first = self._open(self.splits[0])
        if isinstance(first, ImageFiles):
            return self._file_classes()
        if first.labels is None:
            raise BadInput(f"{self.name} has no labels, so it can only be an OoD set.")
        return list(first.class_names or map(str, range(int(first.labels.max()) + 1)))

    def native_shape(self) -> tuple[int, ...]:
        first = self._any()
        shape = first.native_shape() if isinstance(first, ImageFiles) else first.inputs.shape[1:]
        return (*shape, 1) if len(shape) == 2 else shape

    def load(self, split: str, kind: Any) -> Data:
        opened = self._open(split)
        kind.require_same(self.kind, self.name)
        if isinstance(opened, ImageFiles):
            data, names = opened.load(split, kind), self._file_classes()
            self.notes += [note for note in opened.notes if note not in self.notes]
            index = {name: position for position, name in enumerate(names)}
            labels = np.array([index[self._classes[each]] for each in data.ids or ()])
            return replace(data, labels=labels, class_names=names)
        return kind.conformed(opened)

    def stored(self, split: str) -> Data:
        """As its arrays have it."""
        data = self._open(split)
        assert isinstance(data, Data), "It has image files."
        return data

    def _any(self) -> Data | ImageFiles:
        """A split that is open, so that no other has to be downloaded."""
        return self._open(next(iter(self._opened), self.splits[0]))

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
        return ImageFiles(Images, reading, catalogue, list(classes), [], self.name)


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
