"""`uqbench list`."""

import json
import textwrap
from pathlib import Path
from typing import Annotated

import typer


def list_everything(
    plugin: Annotated[list[Path] | None, typer.Option(help="Include a file's plugins.")] = None,
) -> None:
    """Show the methods with their options, and the data sets, networks and suites."""
    from uqbench.networks import BUILT_IN
    from uqbench.plugins import load_registry
    from uqbench.suite import built_in_suites

    registry = load_registry(plugin or ())
    print("Methods")
    for name, kind in sorted(registry.methods.items()):
        method = kind()
        print(f"\n  {name} ({method.cost})")
        summary = (kind.__doc__ or "").strip().partition("\n")[0]
        # Without spaces inside an option, lines break only between options.
        options = ", ".join(
            f"{key}={json.dumps(value, separators=(',', ':'))}"
            for key, value in method.options.items()
        )
        for text in filter(None, [summary, method.paper, options]):
            print(textwrap.indent(textwrap.fill(text, 94, break_on_hyphens=False), " " * 6))
    print("\nData sets")
    for name, dataset in sorted(registry.datasets.items()):
        print(f"  {name:16} {', '.join(dataset.splits):24} {dataset.credit}".rstrip())
    print(f"\nNetworks\n  {', '.join(BUILT_IN)}, and any timm name")
    print(f"\nSuites\n  {', '.join(built_in_suites())}")
    for broken in registry.broken:
        print(f"\n{broken.origin} failed at import: {broken.reason}")
    if registry.broken:
        raise typer.Exit(1)
