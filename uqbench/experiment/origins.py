"""What the names in a benchmark stand for: a registered data set, a path or a Python object."""

from pathlib import Path
from typing import Any

import numpy as np

from uqbench.experiment.objects import Objects
from uqbench.experiment.registered import Registered
from uqbench.experiment.schema import Benchmark
from uqbench.inputs.archives import Archive
from uqbench.inputs.images.lists import OPENOOD_LISTS
from uqbench.inputs.kinds import open_user_data
from uqbench.inputs.reader import Reader
from uqbench.interface.dataset import Dataset
from uqbench.messages.errors import BadInput, DataUnavailable, unknown
from uqbench.plugins.objects import clash_warnings
from uqbench.plugins.registry import Registry
from uqbench.store.files import data_folder


class Origins:
    """Paths start from `base`. The user's own files take the place of a data set of their name."""

    def __init__(
        self, spec: Benchmark, registry: Registry, base: Path, objects: Objects | None = None
    ) -> None:
        self.spec, self.registry, self.base, self.objects = spec, registry, base, objects
        self.root = base / Path(spec.root).expanduser() if spec.root else None
        self.warnings: list[str] = []

    def dataset(self, name: str) -> type[Dataset] | None:
        own = (self.base / name).exists() and name not in self.spec.built_in
        found = self.registry.datasets.get(name.lower().partition(":")[0])
        return None if own or self.objects else found

    def is_file(self, name: str) -> bool:
        """Or an object in its place."""
        here = self.objects or (self.base / Path(name).expanduser()).exists()
        return bool(here) and not self.dataset(name)

    def open(self, key: str, name: str, **how: Any) -> tuple[Reader, str | None]:
        """With the split, if the name is of the form "cifar10:train". `how` is of `Reading`."""
        spec = self.spec
        how = {"label": spec.label, "text": spec.text, "ignore": spec.ignore} | how
        how["classes"] = [*(spec.classes or ()), *(spec.hold_out or ())]
        how |= {"skip_bad": spec.skip_bad, "root": self.root}
        if self.objects:
            return self.objects.open(key, name, **how), None
        stem, _, split = name.lower().partition(":")
        if dataset := self.dataset(name):
            if split and split not in dataset.splits:
                raise unknown(f"split of {stem}:", split, dataset.splits)
            if how["labelled"] and how.get("group"):
                raise BadInput(f"`group` is for your own files, and {stem} is a built-in data set.")
            self.warnings += clash_warnings(self.registry, [stem])
            return Registered(dataset(), self.spec.skip_bad), split or None
        path = self.base / Path(name).expanduser()
        if path.suffix.lower() == ".txt" and not path.exists():
            path = self._list_under_root(Path(name), path)
        if not path.exists():
            if "/" in name or path.suffix:
                raise BadInput(f"There is no file or folder {path}.")
            raise self.registry.missing("data set", stem, self.registry.datasets)
        clash = [
            f"{name} is your file or folder here, and not the built-in data set. For that, pass "
            f"--built-in {name}. For yours without this warning, write ./{name}"
        ] * (stem in self.registry.datasets)
        self.warnings += clash
        try:
            return open_user_data(path, **how), None
        except BadInput as error:
            error.args = (" ".join([str(error), *clash]),)
            raise

    def path(self, name: str) -> Path | None:
        """Beside the suite, or else in the data folder."""
        places = self.base / Path(name).expanduser(), data_folder() / name
        return None if self.objects else next((x for x in places if x.exists()), places[0])

    def array(self, key: str, name: str, member: str) -> np.ndarray | None:
        """The object, or that member of the npz file."""
        if self.objects:
            return self.objects.array(key, name)
        if not (path := self.path(name)) or not path.is_file():
            raise DataUnavailable(
                f"There is no file {name}, in {self.base} or in {data_folder()}. `{key}` names an "
                f"npz file with the array `{member}`."
            )
        if member not in (archive := Archive(path)).keys:
            keys = ", ".join(archive.keys) or "none"
            raise BadInput(f"{path} has no array `{member}`, only {keys}.")
        return archive[member]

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
