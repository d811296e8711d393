"""Importing a Python file that the user named."""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.machinery import ModuleSpec
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from weakref import WeakSet

from uqbench.store import watching
from uqbench.store.files import digest

_FOLDER_PACKAGE = "_uqbench_plugins_"
_plugin_folders: set[Path] = set()
_imported_here: WeakSet[ModuleType] = WeakSet()


@contextmanager
def as_on_disk(file: Path) -> Iterator[None]:
    """Import the file's project afresh in this block, also where it is a package.

    A notebook may have imported its modules before an edit, or before their reading was watched.
    """
    root = next(folder for folder in file.parents if not (folder / "__init__.py").exists())
    roots = [root, *([Path.cwd()] if file.is_relative_to(Path.cwd()) else [])]
    sys.path += [str(each) for each in roots if str(each) not in sys.path]

    def in_project(name: str, module: ModuleType) -> bool:
        source = getattr(module, "__dict__", {}).get("__file__")
        if not (source and isinstance(source, str) and watching.is_local(source)):
            return False
        top = name.partition(".")[0]
        places = [each / top for each in (file.parent, *roots)]
        return top != "uqbench" and any(map(Path(source).with_suffix("").is_relative_to, places))

    def project() -> dict[str, ModuleType]:
        return {name: each for name, each in list(sys.modules.items()) if in_project(name, each)}

    earlier = {name: each for name, each in project().items() if each not in _imported_here}
    sources = {Path(each.__file__ or "").resolve() for each in earlier.values()}
    for source in filter(Path.is_file, sources):
        if watching.as_imported(source) != source.read_bytes():
            watching.outdated.add(source)
    for name in earlier:
        del sys.modules[name]
    for gone in watching.imported.keys() - watching.local_modules():  # or whose import failed
        del watching.imported[gone]
    try:
        yield
    finally:
        _imported_here.update(project().values())
        sys.modules.update(earlier)


def import_file(file: Path) -> ModuleType:
    """Import a file so that it reaches its siblings both relatively and by their bare names."""
    package = _FOLDER_PACKAGE + digest(str(file.parent))[:12]
    if package not in sys.modules:
        sys.modules[package] = module_from_spec(ModuleSpec(package, None, is_package=True))
        sys.modules[package].__path__.append(str(file.parent))
        sys.path.append(str(file.parent))  # last, so that a sibling hides no installed package
        _plugin_folders.add(file.parent)
    name = f"{package}.{file.stem.replace('.', '_')}"
    if name in sys.modules:
        return sys.modules[name]
    _refuse_ambiguous_siblings(file)
    watching.watched.add(file.resolve())
    spec = spec_from_file_location(name, file)
    assert spec is not None and spec.loader is not None
    module = sys.modules[name] = module_from_spec(spec)
    try:
        with without_bytecode():
            spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module


@contextmanager
def without_bytecode() -> Iterator[None]:
    """A plugin is always compiled from its source, so its bytecode would be litter."""
    wrote_bytecode, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        yield
    finally:
        sys.dont_write_bytecode = wrote_bytecode


def _refuse_ambiguous_siblings(file: Path) -> None:
    """Python would hand this plugin another plugin's module of the same bare name."""
    text = file.read_text("utf-8", "replace")
    for name in re.findall(r"^\s*(?:from|import)\s+(\w+)", text, re.MULTILINE):
        sibling = file.with_name(f"{name}.py")
        spec = find_spec(name) if sibling.exists() else None
        other = Path(spec.origin) if spec and spec.origin else sibling
        if other != sibling and other.parent in _plugin_folders:
            raise ImportError(f"{name!r} is also {other}. Write `from . import {name}`.")
