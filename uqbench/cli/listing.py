"""`uqbench list`.

Importing the methods imports torch, which takes seconds. So what the built-in files give is kept
in listing.txt, under a hash of those files. `python -m uqbench.cli.listing` writes it.
"""

import json
import textwrap
from collections.abc import Iterator
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from uqbench.store.files import digest, file_digest

if TYPE_CHECKING:
    from uqbench.plugins.registry import Registry

KEPT = Path(__file__).with_name("listing.txt")
GROUPS = ("uqbench.methods", "uqbench.datasets")


def list_everything(
    plugin: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="FILE",
            help="A Python file whose methods and data sets to list too. May be repeated.",
        ),
    ] = None,
) -> None:
    """List the available methods, their options, and the data sets, networks and suites."""
    fingerprint, _, text = KEPT.read_text("utf-8").partition("\n")
    installed = metadata.entry_points().groups & {*GROUPS}
    if not (plugin or installed) and fingerprint == _fingerprint():
        print(text, end="")
        return
    from uqbench.plugins.registry import load_registry

    registry = load_registry(plugin or ())
    print(*_lines(registry), sep="\n")
    for broken in registry.broken:
        print(f"\n{broken.origin} failed at import: {broken.reason}")
    if registry.broken:
        raise typer.Exit(1)


def to_keep() -> str:
    from uqbench.plugins.registry import load_registry

    return "\n".join([_fingerprint(), *_lines(load_registry()), ""])


def _fingerprint() -> str:
    def files(package: str, pattern: str) -> list[Path]:
        spec = find_spec(package)
        folders = (spec and spec.submodule_search_locations) or []
        return sorted(file for folder in folders for file in Path(folder).glob(pattern))

    code = [file_digest(file) for group in GROUPS for file in files(group, "*.py")]
    return digest(code, [file.name for file in files("uqbench.benchmarks", "*.toml")])


def _lines(registry: "Registry") -> Iterator[str]:
    from uqbench.experiment.schema import built_in_suites
    from uqbench.networks.architecture import NAMES

    yield "Methods"
    for name, kind in sorted(registry.methods.items()):
        method = kind()
        yield f"\n  {name} ({method.cost})"
        summary = (kind.__doc__ or "").strip().partition("\n")[0]
        # Without spaces inside an option, lines break only between options.
        options = ", ".join(
            f"{key}={json.dumps(value, separators=(',', ':'))}"
            for key, value in method.options.items()
        )
        for text in filter(None, [summary, method.paper, options]):
            yield textwrap.indent(textwrap.fill(text, 94, break_on_hyphens=False), " " * 6)
    yield "\nData sets"
    for name, dataset in sorted(registry.datasets.items()):
        yield f"  {name:16} {', '.join(dataset.splits):24} {dataset.credit}".rstrip()
    yield f"\nNetworks\n  {', '.join(NAMES)},\n  any timm name, and your own as file.py:name"
    yield f"\nSuites\n  {', '.join(built_in_suites())}"


if __name__ == "__main__":
    KEPT.write_text(to_keep(), "utf-8")
