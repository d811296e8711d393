"""The table that opens a report: for each question that the run asked, who could be the best."""

from uqbench.drawing.cells import Cell, Column, Row, Table
from uqbench.drawing.text import listed
from uqbench.report.view import View

MOST_NAMED = 5


def answers(views: list[View]) -> Table | None:
    """None if OoD detection is all that was asked, which one sentence answers."""
    if not any(view.asks_more for view in views):
        return None
    rows = [
        Row(
            question.text,
            [Cell(view.name)] * (len(views) > 1)
            + [Cell(listed(best, MOST_NAMED), best=True), Cell(by)],
        )
        for view in views
        for question in view.questions
        for best, by in [question.answer(view)]
        if best and (view.asks_more or question.is_prominent(view))
    ]
    columns = [Column("benchmark", "Benchmark", numeric=False)] * (len(views) > 1)
    columns += [
        Column("could_be_best", "Could be the best", numeric=False),
        Column("measure", "Judged by", numeric=False),
    ]
    caption = "The first one named has the best figure. Methods outside a list are clearly behind."
    return Table("questions", "Who could be the best", caption, columns, rows, "Question")
