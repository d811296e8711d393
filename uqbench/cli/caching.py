"""`uqbench cache`."""

from typing import Annotated

import typer

from uqbench.messages.errors import BadInput

DEFAULT_DAYS = 30


def cache(
    prune: Annotated[bool, typer.Option("--prune", help="Remove unused entries.")] = False,
    older_than: Annotated[
        float | None,
        typer.Option(min=0, help=f"Days unused, by default {DEFAULT_DAYS}. 0 prunes everything."),
    ] = None,
    entries: Annotated[bool, typer.Option("--entries", help="List every entry.")] = False,
) -> None:
    """Show what the cache holds, and prune it. A run rebuilds whatever it then lacks."""
    from rich.filesize import decimal

    from uqbench.store import housekeeping
    from uqbench.store.cache import Cache

    if older_than is not None and not prune:
        raise BadInput("--older-than goes with --prune.")
    store = Cache()
    stored = list(housekeeping.inventory(store))
    if prune:
        days = DEFAULT_DAYS if older_than is None else older_than
        gone = {
            one for one in stored if one.unused_days >= days and housekeeping.remove(store, one)
        }
        print(f"Removed {len(gone)} entries, {decimal(sum(one.size for one in gone))}.")
        stored = [one for one in stored if one not in gone]
    print(f"The cache is {store.root}: {decimal(sum(one.size for one in stored))}")
    for kind in dict.fromkeys(one.kind for one in stored):
        group = [one for one in stored if one.kind == kind]
        print(f"  {kind:9}{len(group):6} entries {decimal(sum(one.size for one in group)):>10}")
        for one in sorted(group, key=lambda one: one.title) if entries else ():
            print(
                f"    {decimal(one.size):>10}  unused for {one.unused_days:.0f} days  {one.title}"
            )
