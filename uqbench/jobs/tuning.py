"""Choosing options from a grid, on validation data alone."""

import math
from pathlib import Path
from typing import Any

from uqbench import metrics
from uqbench.cache import Cache
from uqbench.jobs.contenders import Contender
from uqbench.jobs.fitted import Fitted, method_identity
from uqbench.jobs.trained import WEIGHTS, Networks
from uqbench.storage import digest
from uqbench.training import Diverged

Trial = tuple[dict[str, Any], float, bool]  # the options, the criterion, and whether it won


def tune(networks: Networks, contender: Contender, seed: int) -> tuple[Contender, list[Trial]]:
    """The best candidate for this seed, the first of any that tie, and how each one did."""
    trials: list[Trial] = []
    if contender.host:
        # The host is tuned for its own score, so `knn@duq` has the very network of `duq`.
        host, trials = tune(networks, contender.host, seed)
        contender = contender.model_copy(update={"host": host})
    if not contender.grid:
        return contender, trials
    choices = contender.choices()
    values = [_criterion(networks, contender.choose(choice), seed) for choice in choices]
    finite = [index for index, value in enumerate(values) if not math.isnan(value)]
    if not finite:
        raise Diverged(f"The loss of all {len(choices)} candidates became NaN or infinite.")
    best = max(finite, key=values.__getitem__)
    trials = [(choice, values[index], index == best) for index, choice in enumerate(choices)]
    return contender.choose(choices[best]), trials


def forget_trials(cache: Cache, methods: set[str]) -> None:
    """Make these methods judge their candidates again. The candidates' networks stay."""
    for folder in list((cache.root / "trials").glob("*")) if methods else ():
        entry = cache.find("trials", folder.name, touch=False)
        if entry and entry.info.get("method") in methods:
            cache.remove("trials", folder.name)


def _criterion(networks: Networks, candidate: Contender, seed: int) -> float:
    splits = networks.prepared.splits
    outside = splits["validation_ood"] if candidate.criterion == "auroc" else None
    try:
        members = range(candidate.create(networks.registry)._host.networks)
        entries = [networks.obtain(candidate, seed, member) for member in members]
    except Diverged:
        return math.nan  # a property of the candidate, unlike a lack of memory

    def build(folder: Path) -> dict[str, Any]:
        fitted = Fitted(networks, candidate, seed)
        inside, _ = fitted.predict(splits["validation"])
        if outside is None:
            predicted = inside.log_probabilities.argmax(dim=1).numpy()
            value = float((predicted == splits["validation"].labels).mean())
        else:
            value = metrics.auroc(inside.uncertainty, fitted.predict(outside)[0].uncertainty)
        return {"title": f"{fitted.title}, a candidate", "method": candidate.name, "value": value}

    key = digest(
        method_identity(networks, candidate),
        [(entry.folder.name, entry.files[WEIGHTS]) for entry in entries],
        outside and outside.digest,
    )
    return networks.cache.obtain("trials", key, build).info["value"]
