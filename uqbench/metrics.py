"""The metrics as functions of per-input scores. docs/metrics.md has the definitions."""

from uqbench.statistics.metrics import (
    augrc,
    aupr_in,
    aupr_out,
    aurc,
    auroc,
    balanced_accuracy,
    ece,
    error_auroc,
    fpr95,
    fpr95_openood,
)

__all__ = [
    "augrc",
    "aupr_in",
    "aupr_out",
    "aurc",
    "auroc",
    "balanced_accuracy",
    "ece",
    "error_auroc",
    "fpr95",
    "fpr95_openood",
]
