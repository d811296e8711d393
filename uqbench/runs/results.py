"""From one job's per-input outputs to its rows of `results.csv`."""

import pandas as pd

from uqbench import metrics

NO_PREDICTION = -1
"""The `prediction` of imported scores that came without one."""

_DETECTION = (metrics.auroc, metrics.aupr_in, metrics.aupr_out, metrics.fpr95)


def job_results(samples: pd.DataFrame, losses: pd.DataFrame) -> list[tuple[str, str, float]]:
    """Every metric but the costs, as (ood, metric, value). `ood` is "" where none is needed.

    A metric is left out if the job has nothing to compute it from: no predictions, no `losses`,
    or a column of `losses` that is NaN throughout.
    """
    is_ood = samples["is_ood"].to_numpy(bool)
    inside = samples[~is_ood]
    uncertainty = inside["uncertainty"].to_numpy()
    rows = []
    if (inside["prediction"] != NO_PREDICTION).any():
        correct = (inside["prediction"] == inside["label"]).to_numpy()
        rows.append(("", "accuracy", float(correct.mean())))
        rows.append(("", "aurc", metrics.aurc(uncertainty, correct)))
        if len(losses):
            aligned = losses.set_index("index").loc[inside["index"]]
            if aligned["probability"].notna().any():
                rows.append(("", "ece", metrics.ece(aligned["probability"], correct)))
            for loss in ("nll", "brier"):
                if aligned[loss].notna().any():
                    rows.append(("", loss, float(aligned[loss].to_numpy(float).mean())))
    outside = samples[is_ood].groupby("dataset", observed=True, sort=False)["uncertainty"]
    for name, scores in outside:
        rows += [(str(name), metric.__name__, metric(uncertainty, scores)) for metric in _DETECTION]
    return rows
