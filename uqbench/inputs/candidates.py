"""Which inputs of a pool are worth a label."""

from collections import defaultdict
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch

from uqbench.inputs.duplicates import likeness
from uqbench.inputs.kind import InputKind
from uqbench.inputs.stored_split import StoredSplit
from uqbench.inputs.subset import Subset, first_positions

LABELLED, DEAD = "labelled already", "dead or empty"
NEAR_LABELLED, DUPLICATE = "nearly the same as a labelled one", "nearly the same as another"


def candidates(
    pool: Subset, labelled: list[Subset], kind: InputKind, limits: Any, independent: bool
) -> tuple[Subset, dict[str, list[str]]]:
    """With the ids of the others, by the reason. Of inputs that are alike, the first stays.

    `limits` tell dead inputs. `independent` ones are alike only by chance.
    """
    skipped: dict[str, list[str]] = defaultdict(list)

    def without(subset: Subset, unwanted: np.ndarray, reason: str) -> Subset:
        skipped[reason] += subset.where(unwanted).ids
        return subset.where(~unwanted) if unwanted.any() else subset  # which keeps its hashes

    pool = without(pool, pd.Series(pool.ids).duplicated().to_numpy(), "given twice")
    known = {content for each in labelled for content in each.row_hashes}
    pool = without(pool, np.array([content in known for content in pool.row_hashes]), LABELLED)
    if len(pool):
        pool = without(pool, _dead(pool, kind, limits), DEAD)
    if len(pool) and not independent:
        pool = without(pool, pd.Series(pool.row_hashes).duplicated().to_numpy(), DUPLICATE)
        # A class with a label or two would say nothing of how far apart its inputs lie.
        unlabelled = [replace(each, labels=np.full(len(each), -1)) for each in labelled]
        *theirs, own = (each.near for each in likeness(kind, [*unlabelled, pool]))
        taken = np.isin(own, np.concatenate([own[:0], *theirs]))
        pool, own = without(pool, taken, NEAR_LABELLED), own[~taken]
        pool = without(pool, first_positions(own) != np.arange(len(own)), DUPLICATE)
    return pool, {reason: ids for reason, ids in skipped.items() if ids}


def _dead(pool: Subset, kind: InputKind, limits: Any) -> np.ndarray:
    split = StoredSplit(pool.data.inputs, pool.rows, pool.labels, kind, torch.device("cpu"))
    found = []
    for inputs, _ in split.batches():
        if not (faults := kind.faults(inputs, limits)):
            return np.zeros(len(pool), bool)
        found.append(torch.stack([has for _, has in faults]).any(dim=0))
    return torch.cat(found).numpy()
