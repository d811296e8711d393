"""Hashes of the code behind a result, so that editing the code reruns it."""

import ast
import sys
import sysconfig
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from importlib import metadata
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType

from uqbench.messages.errors import BadInput
from uqbench.store.files import digest

ENGINE = Path(__file__).resolve().parents[1]


@dataclass(frozen=True)
class CodeHash:
    code: str
    """A hash of the file and the local modules that it imports, the same on every machine."""
    libraries: tuple[str, ...]
    """The installed packages that they import, with versions."""
    files: dict[Path, bytes] = field(default_factory=dict, compare=False, repr=False)
    """Those files, as they were when they were hashed."""

    @property
    def key(self) -> str:
        return digest(self.code, self.libraries)

    def require_current(self) -> None:
        """A process that lives on, such as a notebook's, would go on running the earlier code."""
        for file, text in self.files.items():
            if file.exists() and file.read_bytes().replace(b"\r\n", b"\n") != text:
                raise BadInput(f"{file} has changed since Python imported it. Restart Python.")


def module_source(module: ModuleType) -> CodeHash:
    """Follow the module's imports, those inside functions too, through all code that is local."""
    assert module.__file__ is not None
    own_package = module.__name__.partition(".")[0]
    texts: dict[Path, bytes] = {}
    libraries: set[str] = set()
    waiting = [Path(module.__file__).resolve()]
    while waiting:
        file = waiting.pop()
        if file in texts:
            continue
        # Line endings are left out, so that a Windows checkout gives the same hash.
        texts[file] = file.read_bytes().replace(b"\r\n", b"\n")
        for top, files in _imports(file):
            if top is None or not all(map(_installed, files)) or top == own_package:
                waiting += files
            else:
                libraries.add(f"{top} {_version(top)}")
    return CodeHash(
        digest([text.hex() for text in texts.values()]), tuple(sorted(libraries)), texts
    )


def joined(hashes: list[str]) -> str:
    """One hash for a method's code, or for that of a pairing's rule and host."""
    return digest(*hashes) if hashes[1:] else hashes[0]


@cache
def _installed(file: Path) -> bool:
    library = Path(sysconfig.get_path("stdlib")).resolve()
    return file.is_relative_to(library) or bool({"site-packages", "dist-packages"} & {*file.parts})


@cache  # reading it takes milliseconds, and every plugin asks
def _version(top: str) -> str:
    try:
        return metadata.version(top)
    except metadata.PackageNotFoundError:
        return " ".join(metadata.version(name) for name in _distributions().get(top, []))


@cache
def _distributions() -> dict[str, list[str]]:
    return dict(metadata.packages_distributions())


def _imports(file: Path) -> Iterator[tuple[str | None, list[Path]]]:
    """Each import's top-level package (None for a sibling), and the files that it would run."""
    if file.suffix != ".py":
        return
    for node in _import_statements(file.read_bytes()):
        if isinstance(node, ast.Import):
            yield from (found for alias in node.names for found in _absolute(alias.name))
        elif isinstance(node, ast.ImportFrom):
            for alias in node.names:
                name = f"{node.module}.{alias.name}" if node.module else alias.name
                if node.level:
                    package = file.parents[node.level - 1]
                    yield (
                        None,
                        [*package.glob("__init__.py"), *_descend([str(package)], name.split("."))],
                    )
                else:
                    yield from _absolute(name)


@cache  # plugins share files, and each registry reads them all
def _import_statements(text: bytes) -> list[ast.Import | ast.ImportFrom]:
    nodes = ast.walk(ast.parse(text))
    return [node for node in nodes if isinstance(node, ast.Import | ast.ImportFrom)]


def _absolute(name: str) -> Iterator[tuple[str | None, list[Path]]]:
    top, *rest = name.split(".")
    if top == "uqbench":
        # The engine has its own hash, but built-in plugins are plugins like any other.
        if rest[:1] in (["methods"], ["datasets"]) and (package := find_spec(f"uqbench.{rest[0]}")):
            yield None, _descend(list(package.submodule_search_locations or []), rest[1:])
    elif top not in sys.stdlib_module_names and top != "__main__" and (spec := find_spec(top)):
        files = [Path(spec.origin).resolve()] if spec.origin and spec.has_location else []
        yield top, files + _descend(list(spec.submodule_search_locations or []), rest)


def _descend(folders: list[str], parts: list[str]) -> list[Path]:
    files = []
    for part in parts:
        spec = PathFinder.find_spec(part, folders) if folders else None
        if spec is None:
            break
        if spec.origin and spec.has_location:
            files.append(Path(spec.origin).resolve())
        folders = list(spec.submodule_search_locations or [])
    return files
