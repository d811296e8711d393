"""Tables as CSV, Markdown and LaTeX."""

from collections.abc import Sequence

import pandas as pd

from uqbench.drawing.cells import MISSING, Cell, Column, Row, Table
from uqbench.drawing.text import latex, markdown
from uqbench.store.spreadsheet import as_text


def csv_of_frame(table: pd.DataFrame) -> bytes:
    """With an apostrophe before any text that a spreadsheet would take for a formula."""
    guarded = table.rename(columns=as_text)
    for name, kind in guarded.dtypes.items():
        if not pd.api.types.is_numeric_dtype(kind):
            guarded[name] = [as_text(x) if isinstance(x, str) else x for x in guarded[name]]
    return guarded.to_csv(index=False, lineterminator="\n").encode()


def csv_of_table(table: Table) -> bytes:
    return csv_of_frame(frame_of_table(table))


def frame_of_table(table: Table) -> pd.DataFrame:
    """Numbers in full, with the interval and the bold of a cell in columns of their own."""
    columns: dict[str, Sequence[object]] = {
        table.heading.lower(): [row.label for row in table.rows]
    }
    for position, column in enumerate(table.columns):
        cells = [row.cells[position] for row in table.rows]
        texts = ["" if cell.text == MISSING else cell.text for cell in cells]
        columns[column.name] = [cell.value for cell in cells] if column.numeric else texts
        if any(cell.bounds for cell in cells):
            columns[f"{column.name} low"] = [cell.bounds and cell.bounds[0] for cell in cells]
            columns[f"{column.name} high"] = [cell.bounds and cell.bounds[1] for cell in cells]
        if any(cell.deviation is not None for cell in cells):
            columns[f"{column.name} deviation"] = [cell.deviation for cell in cells]
        if table.ranks and any(cell.bounds or cell.beside for cell in cells):
            columns[f"{column.name} best"] = [cell.best for cell in cells]
        if any(cell.remark for cell in cells):
            columns[f"{column.name} verdict"] = [cell.remark for cell in cells]
    remarks = [row.tags + ["departs from its paper"] * bool(row.departures) for row in table.rows]
    if any(remarks):
        columns["remarks"] = ["; ".join(each) for each in remarks]
    return pd.DataFrame(columns)


def markdown_of_table(table: Table) -> str:
    def heading(column: Column) -> str:
        group = f"{column.distance}: " if column.distance else ""
        return markdown(f"{group}{column.ood} {column.title}")

    def entry(cell: Cell) -> str:
        number = cell.value is not None
        text = cell.text if number else markdown(cell.text)
        interval = f"({cell.interval})" if cell.interval else cell.beside
        return " ".join(filter(None, [f"**{text}**" if cell.best else text, interval, cell.remark]))

    lines = [
        [table.heading, *map(heading, table.columns)],
        [":--", *("--:" if column.numeric else ":--" for column in table.columns)],
        *([markdown(_name(row)), *map(entry, row.cells)] for row in table.rows),
    ]
    body = "".join(f"| {' | '.join(line)} |\n" for line in lines)
    return body + "".join(f"\n{markdown(text)}\n" for text in [table.caption, *table.footnotes])


def latex_of_table(table: Table) -> str:
    """A `tabular` for booktabs, with each interval in small type under its number."""

    def line(cells: list[str]) -> str:
        return " & ".join(cells) + r" \\"

    alignment = "".join("r" if column.numeric else "l" for column in table.columns)
    lines = [
        r"% Needs \usepackage{booktabs}.",
        f"% {latex(table.caption)}",
        rf"\begin{{tabular}}{{l{alignment}}}",
        r"\toprule",
    ]
    for spans in table.spans:
        cells, rules, start = [""], [], 2
        for text, width in spans:
            cells.append(rf"\multicolumn{{{width}}}{{c}}{{{latex(text)}}}")
            rules += [rf"\cmidrule(lr){{{start}-{start + width - 1}}}"] if text else []
            start += width
        lines += [line(cells), " ".join(rules)]
    lines += [
        line([table.heading, *(latex(column.title) for column in table.columns)]),
        r"\midrule",
    ]
    for row in table.rows:
        texts = [
            rf"\textbf{{{latex(cell.text)}}}" if cell.best else latex(cell.text)
            for cell in row.cells
        ]
        texts = [
            rf"{text}\,{{\scriptsize {latex(cell.beside).replace('$ ', '$')}}}"
            if cell.beside
            else text
            for text, cell in zip(texts, row.cells, strict=True)
        ]
        lines.append(line([latex(_name(row)), *texts]))
        for small in ([cell.interval for cell in row.cells], [cell.remark for cell in row.cells]):
            if any(small):
                lines[-1] += "[-0.6ex]"
                lines.append(line(["", *(x and rf"{{\scriptsize {latex(x)}}}" for x in small)]))
    # Inside the tabular, so that no copy of it can lose them.
    across = rf"\multicolumn{{{len(table.columns) + 1}}}{{p{{{_narrowest(table):.0f}em}}}}"
    notes = [line([rf"{across}{{\scriptsize {latex(text)}}}"]) for text in table.footnotes]
    return "\n".join([*lines, r"\bottomrule", *notes, r"\end{tabular}", ""])


def _narrowest(table: Table) -> float:
    """A width in ems that the table is unlikely to fall below, so that notes seldom widen it."""
    texts = [[table.heading, *(column.title for column in table.columns)]]
    texts += [[_name(row), *(cell.text for cell in row.cells)] for row in table.rows]
    characters = sum(max(map(len, column)) for column in zip(*texts, strict=True))
    return max(16, 0.42 * characters + len(table.columns))


def _name(row: Row) -> str:
    name = row.label + row.mark
    return f"{name} ({'; '.join(row.tags)})" if row.tags else name
