"""`uqbench list`.

Importing the methods imports torch, which takes seconds. So what the built-in files give is kept
in the cache folder, under a hash of those files.
"""

import json
import re
import textwrap
from collections.abc import Iterator
from contextlib import suppress
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from uqbench.store.files import cache_folder, digest, file_digest, write_bytes

if TYPE_CHECKING:
    from uqbench.plugins.registry import Registry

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
    kept, fingerprint = cache_folder() / "listing.json", _fingerprint()
    built_in_only = not (plugin or metadata.entry_points().groups & {*GROUPS})
    if built_in_only and (text := _read(kept, fingerprint)):
        print(text)
        return
    from uqbench.plugins.registry import load_registry

    registry = load_registry(plugin or ())
    print(text := "\n".join(_lines(registry)))
    if built_in_only and not registry.broken and _is_listing(kept):
        with suppress(OSError):  # the cache may be read-only
            write_bytes(kept, json.dumps([digest(fingerprint, text), text]).encode())
    for broken in registry.broken:
        print(f"\n{broken.origin} failed at import: {broken.reason}")
    if registry.broken:
        raise typer.Exit(1)


def _read(kept: Path, fingerprint: str) -> str | None:
    try:
        checksum, text = json.loads(kept.read_bytes())
    except (OSError, ValueError, TypeError):
        return None
    return text if checksum == digest(fingerprint, text) else None


def _is_listing(kept: Path) -> bool:
    """Or is yet to be one. A file of the user's may have that name."""
    try:
        return re.match(rb'\["[0-9a-f]{64}", "|$', kept.read_bytes()) is not None
    except OSError:
        return not kept.exists()


def _fingerprint() -> str:
    specs = map(find_spec, ("uqbench", "uqbench.benchmarks", *GROUPS))
    folders = [folder for spec in specs if spec for folder in spec.submodule_search_locations or []]
    patterns = ("[!.]*.py", "[!.]*.toml")
    files = [file for x in folders for pattern in patterns for file in Path(x).rglob(pattern)]
    return digest({str(file): file_digest(file) for file in files})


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
