"""The labelled data and the pool that `uqbench select` chooses from."""

from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from uqbench.experiment.choosing import choose_network
from uqbench.experiment.origins import Origins
from uqbench.experiment.prepared import Prepared
from uqbench.experiment.preparing import chosen_kind, read_like, with_defaults
from uqbench.experiment.schema import Benchmark
from uqbench.inputs.catalogue import FileReader, printable
from uqbench.inputs.images.files import IMAGE_SUFFIXES
from uqbench.inputs.kind import InputKind
from uqbench.inputs.reader import Reader
from uqbench.inputs.subset import Subset
from uqbench.inputs.text.kind import Texts
from uqbench.interface.dataset import Data
from uqbench.messages.errors import BadInput
from uqbench.plugins.registry import Registry
from uqbench.store.mapped import stacked

POOL, NO_LABEL = "pool", "-1"
Opened = tuple[Reader, str]
"""With the split that is meant."""


@dataclass
class Pooled:
    prepared: Prepared
    """It has the split `POOL`, whose ids are its inputs' paths. Without labels that is "train" too,
    since the preprocessing is then learnt from it."""
    labelled: list[Subset]
    """Every split of the labelled data, with the training split first."""
    unreadable: int


def prepare_pool(spec: Benchmark, labelled: bool, pools: list[str], registry: Registry) -> Pooled:
    """Unless it is `labelled`, `spec.train` is the first of the pools."""
    dataset = Origins(spec, registry, Path()).dataset(spec.train)
    spec = with_defaults(spec, dataset.defaults if dataset else {})
    origins = Origins(spec, registry, Path())
    lenient = Origins(spec.model_copy(update={"skip_bad": True}), registry, Path())
    if labelled:
        inside, split = origins.open("train", spec.train, labelled=True, logits=False, partly=True)
        if split:
            raise BadInput(f"--train takes a whole data set. Write {inside.name!r}.")
    else:
        inside = _opened(lenient, pools[:1], None, None)[0][0]
    network = choose_network(spec, inside, Path())
    kind = chosen_kind(spec, network, inside)
    opened = _opened(lenient, pools, inside, kind if labelled else None)
    for reader, _ in opened:
        reader.require_like(inside)
    readers = [inside, *(reader for reader, _ in opened)]
    warnings = origins.warnings + lenient.warnings + kind.warnings(spec, network, readers)

    sets = {
        x: Subset.whole(inside.name, inside.load(x, kind), True) for x in inside.splits if labelled
    }
    if labelled and _marks_unlabelled(inside, spec):
        mark = inside.class_names.index(NO_LABEL)
        sets = {name: each.where(each.labels != mark) for name, each in sets.items()}
        inside.notes.append(
            f"{inside.name}: skipped those with the label {NO_LABEL}, as having none."
        )
    pool = Subset.whole(POOL, _joined(opened, kind), labelled=False)
    splits = {name: each.where(~kind.are_empty(each)) for name, each in sets.items()}
    splits = {name: each for name, each in splits.items() if name != "test" and len(each)}
    if labelled and "train" not in splits:
        raise BadInput(f"{spec.train} has no training {kind.noun} that are not empty.")
    splits = {"train": pool, POOL: pool} | splits
    kind = kind.learnt(spec, network, splits["train"])
    classes = inside.class_names if labelled else []
    prepared = Prepared(inside.name, spec, classes, splits, kind, network, readers)
    prepared.default_options = dataset.defaults.get("options", {}) if dataset else {}
    prepared.warnings = warnings
    notes = [note for reader in readers for note in reader.notes]
    prepared.about = {"notes": [*dict.fromkeys([*notes, *network.notes])]}
    listed = sum(
        len(x.ids) if isinstance(x, FileReader) else len(x.load(split, kind).inputs)
        for x, split in opened
    )
    return Pooled(prepared, [*filter(len, sets.values())], listed - len(pool))


def _marks_unlabelled(inside: Reader, spec: Benchmark) -> bool:
    """Whether the label −1 stands for none, as it does in scikit-learn."""
    if NO_LABEL not in (names := inside.class_names) or NO_LABEL in (spec.classes or ()):
        return False
    if not spec.classes and (len(names) <= 3 or sum(x.startswith("-") for x in names) > 1):
        raise BadInput(
            f"In {spec.train}, {NO_LABEL} may be a class or may mark inputs without a label. List "
            "the real classes in --classes."
        )
    return True


def _opened(
    origins: Origins, names: list[str], like: Reader | None, kind: InputKind | None
) -> list[Opened]:
    """Files that each hold one input are read together, folder by folder.

    `kind` is that of the labelled data, which says whether a text file is one input.
    """

    def folder_if_single(name: str) -> Path | None:
        path = Path(name).expanduser()
        single = not kind.holds_many(path) if kind else path.suffix.lower() in IMAGE_SUFFIXES
        return path.parent if single and path.is_file() else None

    opened = []
    for folder, run in groupby(dict.fromkeys(names), folder_if_single):
        files = [*run]
        for name in files if folder is None else [f"{folder}/"]:
            how: dict[str, Any] = (
                _as_the_first(Path(name))
                if like is None
                else read_like(like, origins.is_file(name))
            )
            how |= {"logits": False, "only": [Path(x).name for x in files if folder]}
            reader, split = origins.open(POOL, name, labelled=False, **how)
            opened.append((reader, split or reader.split_for("train")))
    return opened


def _as_the_first(path: Path) -> dict[str, Any]:
    """How to read a pool that settles the kind of input. A text file may list images or not."""
    if path.suffix.lower() != ".txt" or not path.expanduser().is_file():
        return {"partly": True}
    with path.expanduser().open(encoding="utf-8-sig", errors="replace") as file:
        words = file.read(10_000).lower().split()
    lists = sum(word.endswith(IMAGE_SUFFIXES) for word in words) > len(words) / 10
    return {"partly": True, "expected": None if lists else Texts}


def _joined(opened: list[Opened], kind: InputKind) -> Data:
    """All their inputs that can be read, named as `uqbench predict` names them."""
    parts, paths = [reader.load(split, kind) for reader, split in opened], []
    for (reader, split), data in zip(opened, parts, strict=True):
        ids = data.ids or [*map(str, range(len(data.inputs)))]
        if isinstance(reader, FileReader):
            addresses = dict(zip(reader.ids, reader.addresses(), strict=True))
            paths += [printable(addresses[each]) for each in ids]
        else:
            paths += [f"{reader.name}:{split}:{each}" for each in ids]
    if len(parts) == 1:
        return replace(parts[0], ids=paths, labels=None, groups=None)
    if texts := [data.texts for data in parts if data.texts is not None]:
        return kind.conformed(Data(np.concatenate(texts), ids=paths))
    chunks = (x for data in parts for x in Subset.whole(POOL, data, labelled=False).chunks())
    return Data(stacked(chunks, len(paths)), ids=paths)
