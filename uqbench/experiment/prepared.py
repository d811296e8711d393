"""A benchmark with its data loaded, split and checked, and every default filled in."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from uqbench.experiment import choosing, overlap
from uqbench.experiment.origins import Origin, Origins, Registered
from uqbench.experiment.schema import Benchmark
from uqbench.experiment.sets import ScoredSet, map_set
from uqbench.experiment.shifted import ShiftedSets, corruption_kinds
from uqbench.experiment.splitting import HELD_OUT, require_alike, split_origin
from uqbench.inputs.archives import Archive, ArchivedArrays
from uqbench.inputs.images import pictures
from uqbench.inputs.images.severities import has_severities
from uqbench.inputs.opening import Reader, load_together
from uqbench.inputs.subset import Subset
from uqbench.inputs.votes import doubt_order, vote_shares
from uqbench.interface.preprocessing import Preprocessing
from uqbench.messages.errors import BadInput, DataUnavailable, unknown
from uqbench.networks.architecture import timm_models
from uqbench.networks.own_files import file_part
from uqbench.plugins.registry import Registry
from uqbench.store.files import data_folder


@dataclass
class Prepared:
    name: str
    spec: Benchmark
    classes: list[str]
    splits: dict[str, Subset]
    """Under "train" and "test", and maybe "validation", "validation_ood" and "auxiliary"."""
    preprocessing: Preprocessing
    network: choosing.NetworkChoice
    outside: list[ScoredSet] = field(default_factory=list)
    shifted: list[ScoredSet] = field(default_factory=list)
    votes: np.ndarray | None = None
    """(ID test inputs, classes) People's shares of votes."""
    about: dict[str, Any] = field(default_factory=dict)
    """What the benchmark's record says besides: notes, credits, columns and held-out classes."""
    missing: list[str] = field(default_factory=list)
    """Why sets were left out."""
    warnings: list[str] = field(default_factory=list)
    own_data: bool = False
    """Whether it trains on the user's files, and not on a registered data set."""
    files: list[Reader] = field(default_factory=list)

    @property
    def ood(self) -> dict[str, Subset]:
        return {each.subset.name: each.subset for each in self.outside}

    @property
    def tested(self) -> list[ScoredSet]:
        """The sets behind the metrics, in the order of a run's rows."""
        return [ScoredSet(self.splits["test"], "id"), *self.outside]

    @property
    def sets(self) -> list[ScoredSet]:
        sets = self.tested
        if "validation" in self.splits:
            sets.append(ScoredSet(self.splits["validation"], "validation"))
        if self.preprocessing.shape == (2,):
            sets.append(map_set(self.splits["train"], self.spec.map_extent))
        return sets


def with_defaults(spec: Benchmark, origins: Origins) -> Benchmark:
    """Fill in what the training data set suggests, where the suite is silent."""
    defaults = dict(origins.defaults(spec.train))
    defaults.pop("options", None)  # these go by method, and are applied to each label
    if spec.ood is not None or spec.hold_out is not None:
        for key in ("ood", "hold_out", "near", "far"):
            defaults.pop(key, None)
    if "." in (spec.backbone or "") and not file_part(spec.backbone or ""):  # a timm tag
        for key in ("mean", "deviation", "recipe", "epochs"):  # made for training from scratch
            defaults.pop(key, None)
    given = spec.model_dump(exclude_unset=True)
    if "epochs" in spec.recipe:
        defaults.pop("epochs", None)
    recipe = defaults.get("recipe", {}) | spec.recipe
    return Benchmark.parse(defaults | given | {"recipe": recipe}, f"The defaults of {spec.train}")


def prepare(
    name: str, spec: Benchmark, registry: Registry, base: Path, skip_missing: bool = False
) -> Prepared:
    origins = Origins(registry, base, spec.skip_bad, Path(spec.root) if spec.root else None)
    spec = with_defaults(spec, origins)
    # A network that is named is run on the features. Otherwise any logits beside them are scored.
    logits = not (spec.backbone or spec.checkpoint)
    origin, split = origins.open(spec.train, labelled=True, group=spec.group, logits=logits)
    if split:
        raise BadInput(f"`train` takes a whole data set. Write {origin.name!r}.")
    # All names are opened first, so that a misspelt one is found before any download.
    width = origin.native_shape()[0] if isinstance(origin, ArchivedArrays) else None
    alike = partial(origins.open, columns=origin.columns, logits=bool(origin.outputs), width=width)
    apart = {
        split: alike(given, labelled=True, group=spec.group)
        for split, given in (("validation", spec.validation), ("test", spec.test))
        if given is not None
    }
    others = {
        given: alike(given, group=spec.group if given in (spec.ood or []) else None)
        for given in [*(spec.ood or []), spec.validation_ood, spec.auxiliary]
        if given is not None
    }
    corruption_kinds(spec.corruptions)
    stored = [path for given in spec.shift if has_severities(path := _found(given, base))]
    shifted = [
        alike(given, labelled=True)
        for given in dict.fromkeys(spec.shift)
        if _found(given, base) not in stored
    ]
    native = origin.native_shape()
    network = choosing.choose_network(spec, native, base, origin.outputs)
    geometry = choosing.choose_geometry(spec, network, native, isinstance(origin, Reader))
    opened = [origin, *(each for each, _ in [*apart.values(), *others.values(), *shifted])]
    files = [each for each in opened if isinstance(each, Reader)]
    warnings = pictures.lost_values(files, origin, geometry) if geometry else []
    if geometry and isinstance(origin, Reader) and network.own and not spec.resize:
        warnings += pictures.lost_edges(origin, geometry, network.name)
    advice = []
    if geometry and network.from_timm:
        settled = bool(spec.size or network.checkpoints)
        advice = timm_models().size_notes(network.name, geometry, settled)
    load_together(files, geometry)
    inside = split_origin(origin, apart, spec, geometry, network.seen_the_data)
    preprocessing = choosing.choose_preprocessing(spec, network, geometry, inside.splits["train"])
    prepared = Prepared(name, spec, inside.classes, inside.splits, preprocessing, network)
    registered = [each for each in opened if isinstance(each, Registered)]
    ood = _load_others(prepared, origin, inside.held_out, others, skip_missing)
    prepared.outside = with_roles(prepared, ood, {each.name for each in registered})
    sets = ShiftedSets(origin, inside.classes, inside.splits["test"], geometry)
    for other, part in shifted:
        with _unless_missing(prepared, skip_missing):
            prepared.shifted.append(sets.given(other, part))
    prepared.shifted += [each for path in dict.fromkeys(stored) for each in sets.stored(path)]
    prepared.shifted += sets.corrupted(spec.corruptions)
    _require_distinct(prepared.shifted)
    if spec.soft_labels:
        with _unless_missing(prepared, skip_missing):
            warnings += add_votes(prepared, _counts(spec.soft_labels, base), spec.soft_labels)
    prepared.about = {
        "held_out": inside.held_out_classes,
        "columns": origin.columns,
        "notes": [*(note for each in opened for note in each.notes), *advice],
        "credits": {each.name: each.dataset.credit for each in registered if each.dataset.credit},
    }
    if origin not in registered:
        prepared.own_data = True
        warnings += overlap.duplicates(prepared.splits, prepared.ood)
    prepared.warnings, prepared.files = warnings, files
    return prepared


def add_votes(prepared: Prepared, counts: Any, source: str) -> list[str]:
    """Gives any warnings."""
    test = prepared.splits["test"]
    prepared.votes = vote_shares(counts, len(test), len(prepared.classes), source)
    return doubt_order(prepared.votes, test.labels, source)


def _found(given: str, base: Path) -> Path:
    """Beside the suite, or else in the data folder."""
    path = base / Path(given).expanduser()
    return data_folder() / given if not path.exists() and (data_folder() / given).exists() else path


def _counts(given: str, base: Path) -> np.ndarray:
    if not (path := _found(given, base)).is_file():
        raise DataUnavailable(
            f"There is no file {given}, in {base} or in {data_folder()}. `soft_labels` names an "
            "npz file whose array `counts` has a row of votes for each ID test input."
        )
    if (counts := (archive := Archive(path)).get("counts")) is None:
        raise BadInput(f"{path} has no array `counts`, only {', '.join(archive.keys) or 'none'}.")
    return counts


def _require_distinct(shifted: list[ScoredSet]) -> None:
    names = [(each.subset.name, each.severity) for each in shifted]
    for name, _ in (key for at, key in enumerate(names) if key in names[:at]):
        raise BadInput(f"Two shifted sets are named {name!r}. Rename one.")


@contextmanager
def _unless_missing(prepared: Prepared, skip_missing: bool) -> Iterator[None]:
    try:
        yield
    except DataUnavailable as error:
        if not skip_missing:
            raise
        prepared.missing.append(str(error))


def _load_others(
    prepared: Prepared,
    inside: Origin,
    held_out: Subset | None,
    others: dict[str, tuple[Origin, str | None]],
    skip_missing: bool,
) -> dict[str, Subset]:
    """Add the splits for tuning and for outliers. Gives the OoD sets, as the suite names them."""
    spec, train = prepared.spec, prepared.splits["train"]

    unless_missing = partial(_unless_missing, prepared, skip_missing)

    def load(given: str, default: str) -> Subset:
        origin, split = others[given]
        split = split or (default if default in origin.splits else origin.splits[-1])
        data = origin.load(split, prepared.preprocessing.geometry)
        require_alike(origin, data, inside, train.data)
        return Subset.whole(origin.name, data, labelled=False)

    ood = {HELD_OUT: held_out} if held_out else {}
    for given in dict.fromkeys(spec.ood or []):
        origin, split = others[given]
        name = f"{origin.name}:{split}" if split not in (None, "test") else origin.name
        if name in (train.name, *(each.name for each in ood.values())):
            name = given if given != name else f"{name} (OoD)"
        with unless_missing():
            ood[given] = replace(load(given, "test"), name=name)
    if not ood:
        if prepared.missing:
            raise DataUnavailable(" ".join(prepared.missing))
        raise BadInput(f"The benchmark {prepared.name!r} has no OoD set.")
    for role, wanted in (("validation_ood", spec.validation_ood), ("auxiliary", spec.auxiliary)):
        if wanted is not None:
            with unless_missing():
                prepared.splits[role] = load(wanted, "train")
    return ood


def require_known(spec: Benchmark, names: Iterable[str]) -> None:
    for distance, listed in (("near", spec.near), ("far", spec.far)):
        for given in set(listed) - set(names):
            raise unknown(f"OoD set under `{distance}`:", given, set(names))


def with_roles(prepared: Prepared, ood: dict[str, Subset], registered: set[str]) -> list[ScoredSet]:
    spec, splits = prepared.spec, prepared.splits
    require_known(spec, [*ood, *(spec.ood or [])])
    if auxiliary := splits.get("auxiliary"):
        overlap.refuse_auxiliary(auxiliary, [splits["test"], *ood.values()], registered)
    tuning = splits.get("validation_ood")
    return [
        ScoredSet(
            subset,
            "ood",
            "near" if given in spec.near else "far" if given in spec.far else None,
            tuning is not None and overlap.is_tuning_set(subset, tuning, registered),
        )
        for given, subset in ood.items()
    ]
