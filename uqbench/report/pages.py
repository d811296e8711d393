"""Fills the templates of report.md and report.html."""

import json
from collections.abc import Callable
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import Any

import jinja2

from uqbench.report import deployment, findings, images, text
from uqbench.report.cells import Table
from uqbench.report.figures import FIGURES
from uqbench.report.formats import markdown_of_table
from uqbench.report.questions import questions
from uqbench.report.styles import styles_of
from uqbench.report.tables import main_table, tables_of
from uqbench.report.view import View
from uqbench.runs import layout
from uqbench.runs.run import Run


def render(run: Run, read: Callable[[str], bytes | None]) -> tuple[str, str]:
    """The Markdown and the HTML. `read` gives a file of the folder, or None if there is none."""
    views = [View(run, name) for name in run.record.benchmarks]
    content = run, [_section(view, read) for view in views], questions(views)
    return _filled("report.md", *content), _filled("report.html", *content)


def for_notebook(run: Run) -> str:
    """Each benchmark's findings and main table."""
    views = [View(run, name) for name in run.record.benchmarks]
    sections = [_summary(view) | {"table": view.methods and main_table(view)} for view in views]
    return _filled("notebook.html", run, sections, questions(views))


def _filled(template: str, run: Run, sections: list[dict[str, Any]], asked: Table | None) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=jinja2.select_autoescape(["html"]),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {
        "markdown": text.markdown,
        "markdown_table": markdown_of_table,
        "settings": text.settings,
        "printable": text.printable,
        "indented_json": lambda value: json.dumps(value, indent=1, ensure_ascii=False),
    }
    return environment.get_template(template).render(
        record=run.record,
        notices=findings.general_notices(run.record),
        styles=styles_of(run.record),
        sections=sections,
        questions=asked,
    )


def _summary(view: View) -> dict[str, Any]:
    return {
        "name": view.name,
        "findings": findings.findings(view),
        "advice": deployment.advice(view),
        "notices": findings.notices(view),
    }


def _section(view: View, read: Callable[[str], bytes | None]) -> dict[str, Any]:
    slug = layout.slug(view.name)
    figures = {
        kind: {
            "path": path,
            "title": title,
            "caption": caption,
            "image": images.embedded(png, title),
        }
        for kind, (_, title, caption) in FIGURES.items()
        if (png := read(path := f"figures/{slug}-{kind}.png"))
    }
    tables = {table.kind: table for table in tables_of(view)}
    main = tables.pop(next(iter(tables))) if tables else None
    if main:
        places = {label: at for at, label in enumerate(view.ordered)}
        main = replace(main, rows=sorted(main.rows, key=lambda x: places.get(x.label, len(places))))
    # The page shows these at once, in this order. All else is a click away.
    shown: list[tuple[dict[str, Any], str]] = [
        (figures, "rejection"),
        (figures, "maps"),
        (figures, "features"),
        (tables, "references"),
    ]
    if view.asks_more:
        shown += [(figures, "shift"), (figures, "risk")]
        shown += [(tables, kind) for kind in ("mistakes", "ambiguity", "parts")]
    shown += [(figures, "auroc"), (figures, "cost")]
    parts = [items.pop(kind) for items, kind in shown if kind in items]
    return _summary(view) | {
        "slug": slug,
        "record": view.record,
        "description": findings.description(view),
        "notes": findings.method_notes(view),
        "main": main,
        "parts": [
            (are_figures, [*run])
            for are_figures, run in groupby(parts, lambda x: isinstance(x, dict))
        ],
        "tables": [*tables.values()],
        "figures": [*figures.values()],
        "extremes": images.extremes(view),
    }
