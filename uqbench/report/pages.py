"""Fills the templates of report.md and report.html."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jinja2

from uqbench.report import findings, images, text
from uqbench.report.captions import CAPTIONS
from uqbench.report.formats import markdown_of_table
from uqbench.report.styles import styles_of
from uqbench.report.tables import tables_of
from uqbench.report.view import View
from uqbench.runs import layout
from uqbench.runs.run import Run


def render(run: Run, read: Callable[[str], bytes | None]) -> tuple[str, str]:
    """The Markdown and the HTML. `read` gives a file of the folder, or None if there is none."""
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
    context = {
        "record": run.record,
        "notices": findings.general_notices(run.record),
        "styles": styles_of(run.record),
        "sections": [_section(View(run, name), read) for name in run.record.benchmarks],
    }
    markdown, html = (environment.get_template(name) for name in ("report.md", "report.html"))
    return markdown.render(context), html.render(context)


def _section(view: View, read: Callable[[str], bytes | None]) -> dict[str, Any]:
    slug = layout.slug(view.name)
    figures = [
        {"path": path, "title": title, "caption": caption, "panels": images.panels_of(png)}
        for kind, (title, caption) in CAPTIONS.items()
        if (png := read(path := f"figures/{slug}-{kind}.png"))
    ]
    return {
        "name": view.name,
        "slug": slug,
        "record": view.record,
        "description": findings.description(view),
        "findings": findings.findings(view),
        "notices": findings.notices(view),
        "notes": findings.method_notes(view),
        "tables": tables_of(view),
        "figures": figures,
        "extremes": images.extremes(view),
    }
