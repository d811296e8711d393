"""What results were made from, so that a repeat can be told from another experiment."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Self

from pydantic import BaseModel

from uqbench.store.files import digest


def _mark(*parts: object) -> str:
    return digest(*parts)[:12]


def _route(start: Path, end: Path) -> str:
    try:
        return Path(os.path.relpath(end, start)).as_posix()
    except ValueError:  # they are on two drives
        return end.as_posix()


class Origin(BaseModel):
    """Two origins are the same if they share a mark. Marks are hashes, and so show no path."""

    fixed: list[str] = []
    """These hold wherever the results are."""
    relative: list[str] = []
    """These hold in the results' own folder, and move with the project around it."""

    @classmethod
    def named(cls, *parts: object) -> Self:
        return cls(fixed=[_mark(*parts)])

    @classmethod
    def routed(cls, role: str, folder: Path, path: Path) -> Self:
        """By the way from the results' folder to the path, with no look at the disk."""
        return cls(relative=[_mark(role, _route(folder, path))])

    @classmethod
    def at(cls, role: str, folder: Path, path: Path) -> "Origin":
        """Of results in `folder` that come from the file or folder `path`, however it is spelt."""
        real, start = Path(os.path.realpath(path)), Path(os.path.realpath(folder))
        # The path may be a link in the project, which leads elsewhere on each machine.
        routes = (cls.routed(role, start, each) for each in (real, path.absolute()))
        return cls.any_of([cls.named(role, real.as_posix()), *routes])

    @classmethod
    def any_of(cls, origins: Iterable["Origin"]) -> "Origin":
        listed = list(origins)
        return cls(
            fixed=sorted({mark for each in listed for mark in each.fixed}),
            relative=sorted({mark for each in listed for mark in each.relative}),
        )

    def moved(self, source: Path | None, target: Path) -> "Origin":
        """For results in `target` that are made from those in `source`, if that is known."""
        if source is None:
            return Origin(fixed=self.fixed)
        if (route := _route(target.resolve(), source.resolve())) == ".":
            return self
        return Origin(fixed=self.fixed, relative=[_mark(route, mark) for mark in self.relative])


def repeats(new: Iterable[Origin], earlier: Iterable[Origin]) -> bool:
    """Whether all that the earlier results were made from goes into the new ones too."""
    joined = Origin.any_of(new)
    marks = {*joined.fixed, *joined.relative}
    return all(not marks.isdisjoint([*each.fixed, *each.relative]) for each in earlier)
