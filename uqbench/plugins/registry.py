"""Finding methods and data sets: built-in files, entry points and files named by the user."""

import copy
import importlib
import inspect
import re
import sys
import traceback
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType

from uqbench.interface.dataset import Dataset
from uqbench.interface.method import NEEDS, Method
from uqbench.interface.options import resolve_options
from uqbench.interface.posthoc import PostHoc
from uqbench.messages.errors import BadInput, unknown
from uqbench.networks.architecture import replaced_networks
from uqbench.store import watching
from uqbench.store.code import CodeHash, module_source
from uqbench.store.importing import as_on_disk, import_file, without_bytecode
from uqbench.training.recipe import Recipe

GROUPS = ("uqbench.methods", "uqbench.datasets")  # both packages and entry-point groups
NAME = re.compile(r"\w[\w.+-]*")


@dataclass(frozen=True)
class BrokenPlugin:
    origin: str
    names: tuple[str, ...]
    """What its text seems to define."""
    reason: str
    traceback: str


class PluginUnusable(BadInput):
    """The name belongs to a plugin that raised at import."""


class Registry:
    def __init__(self, files: tuple[Path, ...]) -> None:
        self.files = files
        self.methods: dict[str, type[Method]] = {}
        self.datasets: dict[str, type[Dataset]] = {}
        self.replaced: dict[str, str] = {}
        """By the name of a built-in, the file of the user's plugin that has taken its place."""
        self.broken: list[BrokenPlugin] = []
        self.from_files: list[str] = []
        """The methods of `files`."""
        self.hashes: dict[type, CodeHash] = {}
        """Hashed at import, so that a later edit cannot be taken for the code that ran."""
        self._modules: set[ModuleType] = set()
        """Also those that define no class, such as one that only registers a network."""
        for group in GROUPS:
            for folder in importlib.import_module(group).__path__:
                for file in sorted(Path(folder).glob("[!_.]*.py")):
                    self._add(file, partial(importlib.import_module, f"{group}.{file.stem}"))
        self._built_in_methods = dict(self.methods)
        for group in GROUPS:
            for entry in metadata.entry_points(group=group):
                self._add(_file_of(entry.module), entry.load)
        for file in files:
            self.from_files += self._add(file, partial(_import_named, file))
        self.replaced |= replaced_networks()

    def with_built_ins(self, names: Iterable[str]) -> "Registry":
        """A copy in which these names mean the built-in methods, whatever has taken their place."""
        wanted = {name.lower() for name in names} & self._built_in_methods.keys()
        other = copy.copy(self)
        other.methods = self.methods | {name: self._built_in_methods[name] for name in wanted}
        other.replaced = {name: file for name, file in self.replaced.items() if name not in wanted}
        return other

    def files_behind(self, used: list[type], timm: bool) -> list[CodeHash]:
        """Of these plugins, and with `timm` of any that may have registered the network."""
        return [
            code
            for code in map(module_source, self._modules)
            if any(self.hashes.get(each) is code for each in used)
            or (timm and any(each.startswith("timm ") for each in code.libraries))
        ]

    def method(self, name: str) -> type[Method]:
        if found := self.methods.get(name.lower()):
            return found
        raise self.missing("method", name, self.methods)

    @property
    def post_hoc(self) -> list[str]:
        kinds = [kind for kind in self.methods.values() if not kind.selects_only]
        return [k.name for k in kinds if issubclass(k, PostHoc) and "training" not in k.needs]

    def code(self, name: str) -> str:
        return self.hashes[self.method(name)].code

    def missing(self, kind: str, name: str, valid: Iterable[str]) -> BadInput:
        for plugin in self.broken:
            if name.lower() in plugin.names:
                return PluginUnusable(f"{plugin.origin} failed at import: {plugin.reason}")
        return unknown(kind, name, valid)

    def _add(self, file: Path, load: Callable[[], object]) -> list[str]:
        watching.watched.add(file.resolve())
        try:
            with without_bytecode():
                found = _plugins_in(loaded := load())
            for plugin in found:
                check_plugin(plugin)
                self.hashes[plugin] = module_source(sys.modules[plugin.__module__])
                self._modules.add(sys.modules[plugin.__module__])
            if isinstance(loaded, ModuleType) and loaded.__file__:
                module_source(loaded)
                self._modules.add(loaded)
        except (Exception, SystemExit) as error:
            reason = f"{type(error).__name__}: {error}"
            self._set_aside(
                BrokenPlugin(str(file), _names_in(file), reason, traceback.format_exc())
            )
            return []
        for plugin in found:
            table: dict = self.methods if issubclass(plugin, Method) else self.datasets
            other = table.setdefault(plugin.name.lower(), plugin)
            if is_built_in(other) and not is_built_in(plugin) and _place(other) != _place(plugin):
                self.replaced[plugin.name.lower()] = Path(inspect.getfile(plugin)).name
                other = table[plugin.name.lower()] = plugin
            if _place(other) != _place(plugin):
                raise BadInput(
                    f"Two plugins are named {plugin.name!r}: {_place(other)} and {_place(plugin)}. "
                    "Rename one."
                )
        return [plugin.name for plugin in found if issubclass(plugin, Method)]

    def _set_aside(self, broken: BrokenPlugin) -> None:
        """It still takes a built-in's place, or that one's results would pass for the user's."""
        self.broken.append(broken)
        tables: list[dict] = [self.methods, self.datasets]
        for table in tables:
            for name in table.keys() & broken.names:
                if is_built_in(table[name]):
                    del table[name]


def is_built_in(plugin: type) -> bool:
    return plugin.__module__.rpartition(".")[0] in GROUPS


def load_registry(files: Iterable[Path | str] = ()) -> Registry:
    paths = tuple(dict.fromkeys(Path(file).expanduser().resolve() for file in files))
    for path in paths:
        if not path.is_file() or path.suffix != ".py":
            raise BadInput(f"The plugin {path} is not a Python file that exists.")
    return _registry(paths)


_registry = cache(Registry)  # a process imports a module once, so it must hash it once too


def _plugins_in(loaded: object) -> list[type[Method] | type[Dataset]]:
    """The named classes that a module, or a package's modules, define."""
    candidates = [loaded]
    if isinstance(loaded, ModuleType):
        classes = [value for value in vars(loaded).values() if inspect.isclass(value)]
        candidates = [c for c in classes if f"{c.__module__}.".startswith(f"{loaded.__name__}.")]
    return [
        candidate
        for candidate in dict.fromkeys(candidates)
        if inspect.isclass(candidate)
        and issubclass(candidate, Method | Dataset)
        and "name" in vars(candidate)
    ]


def check_plugin(plugin: type[Method] | type[Dataset]) -> None:
    if not (isinstance(plugin.name, str) and NAME.fullmatch(plugin.name)):
        raise ValueError(f"A name is letters, digits and . + - _, which {plugin.name!r} is not.")
    if not issubclass(plugin, Method):
        return
    for field in ("needs", "scoring_options", "unfitted_options"):
        if isinstance(given := getattr(plugin, field), str):
            raise TypeError(f'Write {field} = ("{given}",), with the comma.')
    for need in set(plugin.needs) - set(NEEDS):
        raise unknown("need", need, NEEDS)
    if hasattr(plugin, "fit") and plugin.fit_on is Method.fit_on:
        raise TypeError("Only a PostHoc has `fit`. A Method fits in `fit_on(self, task)`.")
    options = resolve_options(plugin, {}, repr(plugin.name))
    for option in set(plugin.scoring_options) - set(options):
        raise unknown("scoring option", option, options)
    for option in set(plugin.unfitted_options) - set(options):
        raise unknown("unfitted option", option, options)
    for option, values in plugin.published_grid.items():
        for value in values:
            resolve_options(plugin, {option: value}, repr(plugin.name))
    Recipe.parse(plugin.recipe, f"The recipe of {plugin.name!r}")


def _place(plugin: type) -> str:
    return f"{plugin.__qualname__} in {Path(inspect.getfile(plugin)).resolve()}"


def _file_of(module: str) -> Path:
    with suppress(Exception):  # finding a submodule imports its parents, which may be what fails
        if (spec := find_spec(module)) and spec.origin:
            return Path(spec.origin)
    return Path(module)


def _names_in(file: Path) -> tuple[str, ...]:
    text = file.read_text("utf-8", "replace") if file.is_file() else ""
    names = re.findall(r"""^\s+name\s*(?::[^=\n]+)?=\s*["'](.+?)["']""", text, re.MULTILINE)
    return tuple(name.lower() for name in names) or (file.stem.replace("_", "-").lower(),)


def _import_named(file: Path) -> ModuleType:
    """A file that the user asked for must not silently add nothing."""
    with as_on_disk(file):
        module = import_file(file)
    if not _plugins_in(module):
        for value in vars(module).values():
            own = inspect.isclass(value) and value.__module__ == module.__name__
            if own and issubclass(value, Method | Dataset):
                raise TypeError(f'{value.__name__} needs a name. Add name = "..." to the class.')
    return module
