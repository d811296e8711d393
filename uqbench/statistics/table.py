"""The table of metrics. Results, intervals, comparisons, reports and reference figures read it.

To add a metric, add a line to `METRICS`. Then raise the run's `FORMAT_VERSION`, so that stored
runs gain the metric when they are loaded.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from uqbench.statistics import influence, metrics

Role = Literal["id", "ood"]
Columns = Mapping[str, np.ndarray]
"""What is known of each input of one set. Every set has "uncertainty", and may have its parts
"aleatoric" and "epistemic". A labelled set may have "correct", "label" and any of `LOSSES`.
With "votes" it has "ambiguity": the aleatoric part, or else the uncertainty."""
PARTS = ("aleatoric", "epistemic")
LOSSES = ("probability", "nll", "brier", "covered", "set_size", "soft_nll", "votes")
"""`probability` is that of the predicted class, and `votes` the entropy of people's votes."""


@dataclass(frozen=True)
class Metric:
    name: str
    title: str
    better: Literal["higher", "lower"] | None
    """None if methods are not ranked by it."""
    needs: Mapping[Role, Sequence[str]]
    """The columns that it reads from the set of each role. They are its functions' arguments."""
    value: Callable[..., float]
    """Gives NaN where the metric is not defined."""
    influence: Callable[..., Sequence[np.ndarray]]
    """Gives an array for each role, with one value per input."""
    range: tuple[float, float] = (0, 1)
    main: bool = False
    """Whether the report's main table shows it."""
    note: str = ""
    """A sentence for the caption of every table that shows it."""
    topic: Literal["mistakes", "sets", "votes", "parts"] | None = None
    """Which table shows it, if not that of classification or of OoD detection."""

    @property
    def sign(self) -> int:
        """Times this, higher is better."""
        return {"higher": 1, "lower": -1, None: 0}[self.better]

    def arguments(self, sets: Mapping[Role, Columns]) -> list[np.ndarray] | None:
        """None if the sets lack something that it needs."""
        try:
            return [sets[role][name] for role, names in self.needs.items() for name in names]
        except KeyError:
            return None


_BOTH_SIDES: Mapping[Role, Sequence[str]] = {"id": ["uncertainty"], "ood": ["uncertainty"]}


def _error_auroc(uncertainty: np.ndarray, correct: np.ndarray) -> float:
    return metrics.error_auroc(uncertainty, correct) if 0 < correct.mean() < 1 else np.nan


METRICS = {
    metric.name: metric
    for metric in (
        Metric("accuracy", "Accuracy", "higher", {"id": ["correct"]}, np.mean, influence.mean,
               main=True),
        Metric("balanced_accuracy", "Balanced accuracy", "higher", {"id": ["correct", "label"]},
               metrics.balanced_accuracy, influence.balanced_accuracy),
        Metric("aurc", "AURC", "lower", {"id": ["uncertainty", "correct"]}, metrics.aurc,
               influence.aurc),
        Metric("ece", "ECE", "lower", {"id": ["probability", "correct"]}, metrics.ece,
               influence.ece,
               note="ECE comes out too high on a small test set, and so does its interval."),
        Metric("nll", "NLL", "lower", {"id": ["nll"]}, np.mean, influence.mean, (0, np.inf)),
        Metric("brier", "Brier", "lower", {"id": ["brier"]}, np.mean, influence.mean, (0, 2)),
        Metric("auroc", "AUROC", "higher", _BOTH_SIDES, metrics.auroc, influence.auroc, main=True),
        Metric("aupr_in", "AUPR-in", "higher", _BOTH_SIDES, metrics.aupr_in, influence.aupr_in,
               note="AUPR-in is the average precision with ID as the positive class."),
        Metric("aupr_out", "AUPR-out", "higher", _BOTH_SIDES, metrics.aupr_out, influence.aupr_out,
               note="AUPR-out takes OoD as positive. An AUPR depends on the two sets' sizes."),
        Metric("fpr95", "FPR95 (ID+)", "lower", _BOTH_SIDES, metrics.fpr95, influence.fpr95,
               main=True,
               note="FPR95 (ID+) takes ID as positive: it is the share of OoD inputs accepted when "
                    "95% of ID inputs are."),
        Metric("fpr95_openood", "FPR95 (OoD+)", "lower", _BOTH_SIDES, metrics.fpr95_openood,
               influence.fpr95_openood, main=True,
               note="FPR95 (OoD+) takes OoD as positive, as OpenOOD does: it is the share of ID "
                    "inputs rejected when 95% of OoD inputs are."),
        Metric("error_auroc", "Error AUROC", "higher", {"id": ["uncertainty", "correct"]},
               _error_auroc, influence.error_auroc, topic="mistakes",
               note="Error AUROC is the chance that a wrong prediction is more uncertain than a "
                    "right one."),
        Metric("augrc", "AUGRC", "lower", {"id": ["uncertainty", "correct"]}, metrics.augrc,
               influence.augrc, topic="mistakes",
               note="AUGRC is the share of inputs that are accepted and wrong, averaged over all "
                    "thresholds."),
        Metric("coverage", "Coverage", None, {"id": ["covered"]}, np.mean, influence.mean,
               topic="sets",
               note="Coverage is the share of prediction sets that hold the true class. Their "
                    "threshold, from the validation split, promises 0.9 on data like it."),
        Metric("set_size", "Set size", "lower", {"id": ["set_size"]}, np.mean, influence.mean,
               (0, np.inf), topic="sets"),
        Metric("ambiguity_correlation", "Ambiguity ρ", "higher", {"id": ["ambiguity", "votes"]},
               metrics.rank_correlation, influence.rank_correlation, (-1, 1), topic="votes",
               note="Ambiguity ρ is Spearman's, between the entropy of people's votes and the "
                    "aleatoric uncertainty, or the main one if a method has no parts."),
        Metric("soft_nll", "Soft NLL", "lower", {"id": ["soft_nll"]}, np.mean, influence.mean,
               (0, np.inf), topic="votes",
               note="Soft NLL is the cross-entropy from the votes to the probabilities."),
        Metric("epistemic_ambiguity_correlation", "Epistemic ambiguity ρ", None,
               {"id": ["epistemic", "votes"]}, metrics.rank_correlation,
               influence.rank_correlation, (-1, 1), topic="parts"),
        Metric("parts_correlation", "ρ of the parts", None, {"id": PARTS},
               metrics.rank_correlation, influence.rank_correlation, (-1, 1), topic="parts",
               note="Parts whose ρ, on the ID test set, is near 1 say the same thing twice."),
        *(
            Metric(f"{part}_auroc", f"{part.title()} AUROC", None, {"id": [part], "ood": [part]},
                   metrics.auroc, influence.auroc, topic="parts")
            for part in PARTS
        ),
    )
}  # fmt: skip

TIMES = {"train_seconds": "Train", "predict_seconds": "Predict"}
"""The titles of the results that a clock measures. They have no intervals."""
GROUPS = ("near", "far", "all")
MEAN = "mean_"
"""Before a metric's name, its mean over one of the `GROUPS` of OoD sets."""


def of_sets(ood: bool) -> list[Metric]:
    """The metrics that need an OoD set, or those that need none."""
    return [metric for metric in METRICS.values() if ("ood" in metric.needs) == ood]
