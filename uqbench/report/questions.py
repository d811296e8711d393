"""The table that opens a report: for each question that the run asked, who could be the best."""

from uqbench.report.cells import Cell, Column, Row, Table
from uqbench.report.findings import measure_name
from uqbench.report.text import listed
from uqbench.report.view import Measure, View
from uqbench.runs.shift import ALL_SHIFTED, HEADLINE, shift_means
from uqbench.statistics.table import MEAN, METRICS

MOST_NAMED = 5


def questions(views: list[View]) -> Table | None:
    """None if OoD detection is all that was asked, which one sentence answers."""
    if not any(view.asks_more for view in views):
        return None
    rows = [
        Row(
            question,
            [Cell(view.name)] * (len(views) > 1)
            + [Cell(listed(best, MOST_NAMED), best=True), Cell(by)],
        )
        for view in views
        for question, best, by in _answers(view)
        if best
    ]
    columns = [Column("benchmark", "Benchmark", numeric=False)] * (len(views) > 1)
    columns += [
        Column("could_be_best", "Could be the best", numeric=False),
        Column("measure", "Judged by", numeric=False),
    ]
    caption = "The first one named has the best figure. Methods outside a list are clearly behind."
    return Table("questions", "Who could be the best", caption, columns, rows, "Question")


def _answers(view: View) -> list[tuple[str, list[str], str]]:
    def answer(question: str, measure: Measure, name: str) -> tuple[str, list[str], str]:
        best = view.best(measure) or view.ranking(measure)
        if not best:
            return question, best, ""
        value = view.mean(best[0], measure) or 0
        return question, best, f"{name}: {value:.{3 if abs(value) >= 0.1 else 4}f}"

    headline = measure_name(view, view.headline)
    found = [answer("Does it notice unfamiliar inputs?", view.headline, headline)]
    if view.record.shift:
        means = shift_means(view.run.rows("shift", view.name), view.record.shift, HEADLINE)
        values = {label: each.estimate(HEADLINE)[0] for label, each in means.items()}
        best = sorted(view.leaders(Measure(MEAN + HEADLINE, ALL_SHIFTED)), key=values.__getitem__)
        by = best and f"mean {METRICS[HEADLINE].title} under shift: {values[best[0]]:.3f}"
        found.append(("Do its probabilities hold under shift?", best, by or ""))
    if view.asks_more:
        found.append(answer("Does it flag its own mistakes?", Measure("augrc"), "AUGRC"))
    if view.record.votes:
        question = "Is it unsure where people disagree?"
        found.append(answer(question, Measure("ambiguity_correlation"), "Spearman's ρ"))
    return found
