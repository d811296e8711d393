"""Inputs that occur in two places, where that would flatter a result."""

from itertools import combinations

from uqbench.data.prepared import Prepared
from uqbench.data.subset import Subset
from uqbench.errors import BadInput


def _shared(first: Subset, second: Subset) -> list[tuple[str, str]]:
    """The ids of identical inputs, one pair for each that `second` holds."""
    seen = dict(zip(first.row_hashes, first.ids, strict=True))
    pairs = zip(second.row_hashes, second.ids, strict=True)
    return [(seen[content], name) for content, name in pairs if content in seen]


def duplicates(prepared: Prepared) -> list[str]:
    """One sentence for each two splits that hold identical inputs."""
    places = {
        f"the {name} split": prepared.splits[name]
        for name in ("train", "validation", "test")
        if name in prepared.splits
    }
    places |= {f"the OoD set {name}": subset for name, subset in prepared.ood.items()}
    sentences = []
    for (one, first), (other, second) in combinations(places.items(), 2):
        if pairs := _shared(first, second):
            examples = "; ".join(f"{a} and {b}" for a, b in pairs[:3])
            sentences.append(
                f"{len(pairs)} of {len(second)} inputs in {other} are identical to inputs in "
                f"{one}: {examples}{'; …' if len(pairs) > 3 else ''}."
            )
    return sentences


def tuned_on(prepared: Prepared) -> set[str]:
    """The test OoD sets that are the tuning set, under its name or mostly by their content."""
    tuning = prepared.splits.get("validation_ood")
    if tuning is None:
        return set()
    return {
        name
        for name, subset in prepared.ood.items()
        if _same_origin(prepared, tuning, subset)
        or len(_shared(tuning, subset)) > 0.01 * min(len(tuning), len(subset))
    }


def refuse_auxiliary_in_tests(prepared: Prepared) -> None:
    auxiliary = prepared.splits.get("auxiliary")
    if auxiliary is None:
        return
    for subset in [prepared.splits["test"], *prepared.ood.values()]:
        if _same_origin(prepared, auxiliary, subset):
            raise BadInput(f"{auxiliary.name} cannot be both auxiliary data and a test set.")
        if pairs := _shared(auxiliary, subset):
            raise BadInput(
                f"The auxiliary data {auxiliary.name} overlaps the test set {subset.name} in "
                f"{len(pairs)} inputs, such as {pairs[0][0]} and {pairs[0][1]}."
            )


def _same_origin(prepared: Prepared, outside: Subset, test: Subset) -> bool:
    return outside.name in prepared.registered and outside.name == test.name.partition(":")[0]
