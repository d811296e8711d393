"""Which inputs of a pool are worth a label."""

from collections import Counter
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
) -> tuple[Subset, Counter[str]]:
    """With how many were skipped, by the reason. Of inputs that are alike, the first stays.

    `limits` tell dead inputs. `independent` ones are alike only by chance.
    """
    skipped: Counter[str] = Counter()

    def without(subset: Subset, unwanted: np.ndarray, reason: str) -> Subset:
        skipped[reason] += int(unwanted.sum())
        return subset.where(~unwanted)

    known = {content for each in labelled for content in each.row_hashes}
    hashes = np.array(pool.row_hashes, object)
    keep = np.array([content not in known for content in hashes])
    repeated = pd.Series(hashes).duplicated().to_numpy() & (not independent)
    skipped.update({LABELLED: int((~keep).sum()), DUPLICATE: int((keep & repeated).sum())})
    pool = pool.where(keep & ~repeated)
    if len(pool):
        pool = without(pool, _dead(pool, kind, limits), DEAD)
    if len(pool) and not independent:
        # A class with a label or two would say nothing of how far apart its inputs lie.
        unlabelled = [replace(each, labels=np.full(len(each), -1)) for each in labelled]
        *theirs, own = (each.near for each in likeness(kind, [*unlabelled, pool]))
        taken = np.isin(own, np.concatenate([own[:0], *theirs]))
        pool, own = without(pool, taken, NEAR_LABELLED), own[~taken]
        pool = without(pool, first_positions(own) != np.arange(len(own)), DUPLICATE)
    return pool, +skipped


def _dead(pool: Subset, kind: InputKind, limits: Any) -> np.ndarray:
    split = StoredSplit(pool.data.inputs, pool.rows, pool.labels, kind, torch.device("cpu"))
    found = []
    for inputs, _ in split.batches():
        if not (faults := kind.faults(inputs, limits)):
            return np.zeros(len(pool), bool)
        found.append(torch.stack([has for _, has in faults]).any(dim=0))
    return torch.cat(found).numpy()
