"""What an engineer needs of the recommended method: why it, its thresholds and its mistakes."""

import numpy as np

from uqbench.drawing.cells import Cell, Column, Row, Table
from uqbench.drawing.text import duration, listed
from uqbench.questions.question import ACCURACY
from uqbench.questions.tabulating import number_cell
from uqbench.report.view import PREDICT_SECONDS, View
from uqbench.runs.analysis import held_out_scores
from uqbench.runs.recommending import ACCURACY_SLACK, CLOSE, Estimate, Recommendation

SHARES = (0.8, 0.9, 0.95, 0.98, 0.99)
MOST_IN_MATRIX = 20  # classes


def advice(view: View) -> str:
    """The recommendation and its reason, or nothing if there was no choice to make."""
    found = view.recommendation
    if found is None or len(found.candidates) < 2:
        return ""
    chosen, figures = found.candidates[found.method], [f"accuracy {_figure(found.accuracy)}"]
    figures += [f"AUROC {_figure(found.auroc)}"] if found.auroc else []
    best = found.highest
    what = "accuracy" if chosen.auroc is None else "sum of accuracy and AUROC"
    reason = f"it has the highest {what}"
    if best != found.method:
        rival = found.candidates[best]
        reason = f"{best} is no clear gain in the {what}"
        if rival.verdict == "close, but slower" and rival.seconds and chosen.seconds:
            reason += (
                f", and scores in {duration(rival.seconds)} against {duration(chosen.seconds)}"
            )
    if weak := [x for x, each in found.candidates.items() if each.verdict == "less accurate"]:
        reason += f", and {listed(weak)} may classify worse"
    return (
        f"Recommended detector: {found.method}, because {reason}. On inputs that the choice did "
        f"not see, it has {listed(figures)}."
    )


def tables(view: View) -> list[Table]:
    if (found := view.recommendation) is None:
        return []
    choice = [_choice(found)] if len(found.candidates) > 1 else []
    return [*choice, _thresholds(view, found), _classes(view, found.method)]


def _figure(estimate: Estimate) -> str:
    return "{:.3f} ({:.3f}–{:.3f})".format(*estimate)


def _choice(found: Recommendation) -> Table:
    rows = [
        Row(
            label,
            [
                number_cell(each.accuracy, ACCURACY),
                number_cell(each.auroc, ACCURACY),
                number_cell(each.seconds, PREDICT_SECONDS),
                Cell(each.verdict, best=label == found.method),
            ],
        )
        for label, each in found.candidates.items()
    ]
    columns = [
        Column("accuracy", "Accuracy ↑"),
        Column("mean_auroc", "Mean AUROC ↑"),
        Column("predict_seconds", "Predict"),
        Column("verdict", "Verdict", numeric=False),
    ]
    inside = "held-out ID inputs" if found.on_validation else "half of the ID test set"
    caption = (
        f"The figures that chose, from {inside} and half of each OoD set. A method is less "
        f"accurate if it may be over {ACCURACY_SLACK} under the median. Of the rest, those within "
        f"{CLOSE} of the highest sum of accuracy and AUROC remain, unless they take twice as long "
        "as another. The first of these in the run's order is recommended."
    )
    return Table("recommendation", "How the detector was chosen", caption, columns, rows)


def _thresholds(view: View, found: Recommendation) -> Table:
    scores, own = view.scores, view.scores.methods[found.method]
    validation = view.run.rows("validation", view.name)
    job = (validation["method"] == found.method) & (validation["seed"] == own.seeds[0])
    held_out = held_out_scores(validation[job])
    uncertainty, correct = own.uncertainty[0], own.inside["correct"][0]
    sets = [name for name in view.ood if name in found.unseen]
    rows = []
    for keep in filter(held_out.can_promise, SHARES):
        accepted = uncertainty <= (threshold := held_out.threshold(keep))
        low, high = held_out.expected_share(threshold)
        kept = accepted[scores.inside]
        shares = [kept.mean(), correct[kept].mean() if kept.any() else None]
        shares += [1 - accepted[found.unseen[name]].mean() for name in sets]
        cells = [Cell(f"{threshold:.4g}", threshold), Cell(f"{low:.3f}–{high:.3f}")]
        rows.append(Row(f"{keep:g}", cells + [number_cell(share, ACCURACY) for share in shares]))
    columns = [
        Column("threshold", "Threshold"),
        Column("expected", "Expect to keep", numeric=False),
        Column("id_kept", "ID kept"),
        Column("accuracy_of_kept", "Accuracy of those"),
        *(Column(f"{name} rejected", "Rejected", name) for name in sets),
    ]
    caption = (
        f"What a detector would do, for seed {own.seeds[0]}. Each threshold comes from "
        f"{held_out}, whose number sets the 95% range to expect on "
        "new ID inputs. The other shares are of the ID test set, and of the half of each OoD set "
        "that did not choose the method."
    )
    return Table("thresholds", f"Thresholds of {found.method}", caption, columns, rows, "Keep")


def _classes(view: View, method: str) -> Table:
    samples, names = view.run.rows("samples", view.name), view.record.classes
    seed = view.seeds[method][0]
    rows = samples[(samples["method"] == method) & (samples["seed"] == seed) & ~samples["is_ood"]]
    whole = len(names) <= MOST_IN_MATRIX
    lines = []
    for label, predictions in rows.groupby("label")["prediction"]:
        counts = np.bincount(predictions, minlength=len(names))
        cells = [_count(counts.sum()), number_cell(counts[label] / counts.sum(), ACCURACY)]
        if whole:
            cells += map(_count, counts)
        else:
            counts[label] = 0
            cells += [
                Cell(names[counts.argmax()]) if counts.any() else Cell(),
                _count(counts.max()),
            ]
        lines.append(Row(names[label], cells))
    columns = [Column("inputs", "Inputs"), Column("recall", "Recall ↑")]
    if whole:
        columns += [Column(f"as {name}", name, "Predicted as") for name in names]
    else:
        columns += [
            Column("mistake", "Most often taken for", numeric=False),
            Column("times", "Times"),
        ]
    caption = (
        f"On the ID test set, for seed {seed}, before any input is rejected. Recall is the share "
        "of a class that is predicted rightly, and balanced accuracy is the mean of the recalls."
    )
    title = f"{'Confusion matrix' if whole else 'Recall by class'} of {method}"
    return Table("confusion", title, caption, columns, lines, "Class")


def _count(value: np.integer) -> Cell:
    return Cell(f"{value:,}", int(value))
