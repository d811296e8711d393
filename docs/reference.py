"""Writes docs/reference/ from the docstrings and the schema: `make docs`."""

import ast
import inspect
import json
import sys
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise, takewhile
from pathlib import Path
from typing import Any, NamedTuple

import typer.main
from pydantic import BaseModel, TypeAdapter

import uqbench
from uqbench.cli import app
from uqbench.experiment.configured import Labels
from uqbench.experiment.flags import FLAGS
from uqbench.experiment.schema import (
    Benchmark,
    Options,
    Suite,
    built_in_suites,
    default_methods,
    methods_for,
    read_suite,
)
from uqbench.interface.options import option_types
from uqbench.messages.flags import spelt
from uqbench.plugins.registry import is_built_in, load_registry
from uqbench.training.recipe import Recipe

FOLDER = Path(__file__).with_name("reference")
NOTICE = "*`make docs` writes this page from the source. To change it, edit the docstrings.*"

METHODS = """A method gives each input a score, and a higher score means less trust.
[Choosing methods](../methods.md) has what holds for them all. Unless a section says otherwise, f is
a network's features (the input to its last layer), z = W f + b its logits, p its probabilities and
ŷ the predicted class. OoD stands for out-of-distribution.

*Needs* are [what a method asks of a benchmark](../plugins.md#needs), without which it is skipped.
An option's *grid* is [tried](../methods.md#published-grids) if there is OoD data for validation.
A default of `None` is worked out as the option's meaning says."""

SUITES = """[Writing a suite](../suites.md) shows how these keys fit together. Only a benchmark's
`train` is required, and a data set can change the defaults. A key that has a flag can be given to
`uqbench run` too. One marked * overrides that key in every benchmark of a suite, and the others
describe a benchmark of their own. ID stands for in-distribution, and OoD for
out-of-distribution."""

COMMANDS = """The exit status is 0 for success, 1 if a job, a check or an input failed, and 2 for a
wrong flag, suite or file."""


class Setting(NamedTuple):
    """An option of a method, or a key of a suite."""

    name: str
    default: str
    help: str
    choices: list[str]

    @property
    def meaning(self) -> str:
        """Its help, with any of its values that the help leaves out."""
        if all(choice in self.help for choice in self.choices):
            return self.help
        return f"{self.help} It is one of {code(self.choices)}."


def code(values: Iterable[object]) -> str:
    return ", ".join(f"`{value}`" for value in values)


def toml(value: object) -> str:
    return "None" if value is None else json.dumps(value)


def anchor(name: str) -> str:
    """GitHub drops the signs of `mahalanobis++`, and numbers the anchor that is then repeated."""
    return name.replace("++", "-1")


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Without the columns that are empty throughout."""
    columns = [each for each in zip(header, *rows, strict=True) if any(each[1:])]
    lines = [
        "| " + " | ".join(" ".join(cell.split()).replace("|", r"\|") for cell in row) + " |"
        for row in zip(*columns, strict=True)
    ]
    return "\n".join([*lines[:1], "|---" * len(columns) + "|", *lines[1:]]) if lines else ""


def choices_of(kind: TypeAdapter[Any]) -> list[str]:
    schema = kind.json_schema()
    return [value for part in schema.get("anyOf", [schema]) for value in part.get("enum", ())]


def options_of(method: type[uqbench.Method]) -> list[Setting]:
    """Each has the docstring that follows it in the nearest class that gives it one."""
    texts: dict[str, str] = {}
    for owner in reversed(method.__mro__[:-1]):
        (definition,) = ast.parse(inspect.getsource(owner)).body
        assert isinstance(definition, ast.ClassDef)
        for pair in pairwise(definition.body):
            match pair:
                case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                    texts[name] = text
    kind: type = method
    types = option_types(kind)
    return [
        Setting(name, code([toml(value)]), texts.get(name, ""), choices_of(types[name]))
        for name, value in method().options.items()
    ]


def keys_of(model: type[BaseModel]) -> list[Setting]:
    """Its own keys come before those that the questions add."""
    keys = []
    for name in sorted(model.model_fields, key=lambda name: name not in model.__annotations__):
        field = model.model_fields[name]
        unset = field.is_required() or field.default_factory or field.default is None
        default = "" if unset else code([toml(field.default)])
        choices = choices_of(TypeAdapter(field.rebuild_annotation()))
        keys.append(Setting(name, default, field.description or "", choices))
    return keys


def built_in_methods() -> list[type[uqbench.Method]]:
    """Those of the suite `all`, since one that a user drops into methods/ needs no page."""
    labels = read_suite(built_in_suites()["all"]).methods or []
    names = sorted({name for label in labels for name in label.split("@")})
    selectors = [x for x in load_registry().methods.values() if x.selects_only and is_built_in(x)]
    return [*map(load_registry().method, names), *sorted(selectors, key=lambda x: x.name)]


def hosts_of(rule: type[uqbench.Method]) -> Iterator[str]:
    labels = Labels(load_registry(), [], {})
    for host in (x for x in built_in_methods() if rule.selects_only or not x.selects_only):
        try:
            labels.resolve(f"{rule.name}@{host.name}")
        except uqbench.BadInput:
            continue
        yield host.name


def method_section(kind: type[uqbench.Method]) -> Iterator[str]:
    method = kind()
    summary, _, details = (inspect.getdoc(kind) or "").partition("\n\n")
    opening = inspect.getdoc(sys.modules[kind.__module__]) or ""
    # A file's own docstring counts if it has the formulas, or spells out the name after a colon.
    texts = [summary, opening] if "\n" in opening else [opening * (":" in opening), summary]
    yield from (f"### `{kind.name}`", *texts, details)
    facts = {
        "Paper": kind.paper or "none, as it is uqbench's own",
        "Cost": method.cost,
        "Needs": code(kind.needs),
        "Recipe": code(f"{key} = {toml(value)}" for key, value in kind.recipe.items()),
        "Departures with its defaults": " ".join(method.departures()),
        "Options that train nothing again": code(kind.scoring_options),
        "Pairs with": code(hosts_of(kind)),
    }
    yield "\n".join(f"- **{title}:** {text}" for title, text in facts.items() if text)
    grids = {name: code(map(toml, values)) for name, values in kind.published_grid.items()}
    rows = [[f"`{x.name}`", x.default, grids.get(x.name, ""), x.meaning] for x in options_of(kind)]
    yield table(["Option", "Default", "Grid", "Meaning"], rows)


def methods_page() -> Iterator[str]:
    yield from ("# Methods", NOTICE, METHODS)
    methods = built_in_methods()
    selectors = [kind for kind in methods if kind.selects_only]
    post_hoc = [x for x in methods if issubclass(x, uqbench.PostHoc) and x not in selectors]
    trained = [kind for kind in methods if kind not in post_hoc + selectors]
    sections: dict[str, list[Any]] = {
        "Post-hoc methods": post_hoc,
        "Methods that train networks": trained,
        "Methods that only choose inputs to label": selectors,
    }
    rows = [
        [
            f"[`{kind.name}`](#{anchor(kind.name)})",
            (kind.__doc__ or "").partition("\n")[0],
            kind().cost,
        ]
        for kind in post_hoc + trained + selectors
    ]
    yield table(["Method", "Summary", "Cost"], rows)
    for title, kinds in sections.items():
        yield f"## {title}"
        for kind in kinds:
            yield from method_section(kind)


def suites_page() -> Iterator[str]:
    yield from ("# Suites and their keys", NOTICE, SUITES)
    sections: dict[str, type[BaseModel]] = {
        "Top-level keys": Suite,
        "Keys of `[benchmarks.NAME]`": Benchmark,
        "Keys of `[options.LABEL]`": Options,
        "Keys of `recipe`": Recipe,
    }
    flags = dict.fromkeys(Benchmark.model_fields, "")
    for name, flag in FLAGS.items():
        flags[flag.key] = f"{flags.get(flag.key, '')} `{spelt(name)}`{'*' * flag.about.with_suite}"
    for title, model in sections.items():
        yield f"## {title}"
        if model is Recipe:
            yield 'Where a meaning says what "a run takes", that replaces the default beside it.'
        rows = [
            [f"`{x.name}`", flags[x.name] if model is Benchmark else "", x.default, x.meaning]
            for x in keys_of(model)
        ]
        yield table(["Key", "Flag", "Default", "Meaning"], rows)
    yield "## Default methods"
    yield f"On a built-in data set they are {code(default_methods(own_data=False))}."
    yield f"On your own files they are {code(default_methods(own_data=True))}."
    yield f"On any texts they are {code(default_methods(True, 'texts'))}."
    yield f"With `active` they are `random`, {code(methods_for('labelling'))}."
    yield "## Built-in suites"
    rows = []
    for name, file in sorted(built_in_suites().items()):
        comment = takewhile(lambda line: line.startswith("#"), file.read_text("utf-8").split("\n"))
        link = f"[`{name}`](../../benchmarks/{file.name})"
        rows.append([link, " ".join(line.removeprefix("#") for line in comment)])
    yield table(["Suite", "What it runs"], rows)


def commands() -> dict[str, Any]:
    group: Any = typer.main.get_command(app)
    context = group.context_class(group)
    # Some commands get their flags only as they are resolved.
    return {x: group.resolve_command(context, [x])[1] for x in group.list_commands(context)}


def commands_page() -> Iterator[str]:
    yield from ("# Commands", NOTICE, COMMANDS)
    for name, command in commands().items():
        yield from (f"## `uqbench {name}`", inspect.cleandoc(command.help))
        rows = []
        for each in command.params:
            words = [*each.opts, *each.secondary_opts]
            given = code(words if words[0].startswith("-") else [each.metavar or words[0].upper()])
            rows.append([given, code([toml(each.default)]) if each.default else "", each.help])
        yield table(["Argument", "Default", "Meaning"], rows)


def python_page() -> Iterator[str]:
    yield from ("# Python calls", NOTICE)
    yield "[The public API](../plugins.md#the-public-api) lists the names that plugins use."
    detector = uqbench.Detector
    calls: list[Any] = [uqbench.compare, uqbench.fit, uqbench.run, uqbench.load_run]
    calls += [uqbench.load_detector, detector.predict, detector.stream, detector.score]
    for call in [*calls, detector.save]:
        signature = inspect.signature(call)
        bare = [x.replace(annotation=x.empty) for x in signature.parameters.values()]
        arguments = signature.replace(parameters=bare, return_annotation=signature.empty)
        text, _, described = (inspect.getdoc(call) or "").partition("\nArgs:\n")
        yield from (f"## `{call.__qualname__}`", f"`{call.__name__}{arguments}`", text.strip())
        lines = described.replace("\n        ", " ").splitlines()
        rows = [(f"`{name}`", about) for name, about in (x.strip().split(": ", 1) for x in lines)]
        yield table(["Argument", "Meaning"], rows)


def pages() -> dict[str, str]:
    made = {
        "methods.md": methods_page(),
        "suites.md": suites_page(),
        "commands.md": commands_page(),
        "python.md": python_page(),
    }
    return {name: "\n\n".join(filter(None, parts)) + "\n" for name, parts in made.items()}


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for name, text in pages().items():
        (FOLDER / name).write_text(text, "utf-8", newline="\n")
