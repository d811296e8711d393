"""The part of a method's code and options that can decide its weights: what `build` reaches.

It follows names through the source, and errs on the side of too much. Whatever runs at import
counts, and so does everything once a name is looked up at run time.
"""

import ast
import inspect
import re
import sys
from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from uqbench.interface.method import Method
from uqbench.store.code import CodeHash
from uqbench.store.files import digest

ALWAYS = "*"
LOOKUPS = {"getattr", "vars", "globals", "locals", "eval", "exec", "import_module", "__dict__"}
SUBCLASSES = re.compile(rb"__init_subclass__|__subclasses__|metaclass")  # reached by no name
AFTER_TRAINING = {
    "predict", "fit_on", "fit", "uncertainty", "failed_assumption", "departures", "cost", "paper",
    "note", "scoring_options",
}  # fmt: skip


@dataclass(frozen=True)
class Reach:
    code: str
    attributes: frozenset[str] | None = None
    """All that may be read from the method, its options among them. None stands for any."""


@dataclass(frozen=True)
class _Definition:
    file: Path
    name: str
    node: ast.AST
    owner: str = ""
    """The method class of which it is a member. Those are reached one by one, as attributes."""


@cache
def reach_of(method: type, source: CodeHash) -> Reach:
    ancestors = [c for c in method.__mro__[:-1] if not c.__module__.startswith("uqbench.interface")]
    files = {Path(inspect.getfile(ancestor)).resolve() for ancestor in ancestors}
    opaque = (file.suffix != ".py" or SUBCLASSES.search(x) for file, x in source.files.items())
    if not files <= source.files.keys() or any(opaque):
        return Reach(source.key)
    visible = filter(inspect.isclass, vars(sys.modules[method.__module__]).values())
    methods = {c.__name__ for c in [*ancestors, *visible] if issubclass(c, Method)}
    definitions = [
        definition
        for file, text in source.files.items()
        for definition in _definitions(file, ast.parse(text), methods)
    ]
    names = {(file, ancestor.__name__) for file in files for ancestor in ancestors}
    attributes, modules, libraries = {"build"}, set[str](), set[str]()
    handed_on = False
    reached: set[_Definition] = set()

    def is_reached(each: _Definition) -> bool:
        if each.name == ALWAYS or _module_name(each.file) in modules:
            return True
        if not each.owner:
            return (each.file, each.name) in names
        wanted = each.name in attributes or (handed_on and each.name not in AFTER_TRAINING)
        return (each.file, each.owner) in names and (wanted or each.name.startswith("__"))

    while new := [each for each in definitions if each not in reached and is_reached(each)]:
        reached.update(new)
        for each in new:
            nodes = list(ast.walk(each.node))
            dotted = {node.value for node in nodes if isinstance(node, ast.Attribute)}
            for node in nodes:
                if isinstance(node, ast.Name):
                    names.add((each.file, node.id))
                    attributes |= {node.id} if each.owner else set()  # as in a class's body
                    handed_on |= bool(each.owner) and node.id == "self" and node not in dotted
                elif isinstance(node, ast.Attribute):
                    attributes.add(node.attr)
                elif isinstance(node, ast.Import | ast.ImportFrom):
                    origin = (getattr(node, "module", None) or "").split(".")
                    homes = [file for file in source.files if origin[-1] == _module_name(file)]
                    for alias in node.names:
                        parts = origin[-1:] if alias.name == "*" else alias.name.split(".")
                        modules.update(parts)
                        libraries.update([origin[0], parts[0]])
                        names.update((file, alias.name) for file in homes or source.files)
    if LOOKUPS & (attributes | {name for _, name in names}):
        return Reach(source.key)
    code = [(d.file.name, d.owner, ast.unparse(d.node)) for d in definitions if d in reached]
    versions = [library for library in source.libraries if library.split()[0] in libraries]
    any_option = handed_on or "options" in attributes
    return Reach(digest(code, versions), None if any_option else frozenset(attributes))


def _module_name(file: Path) -> str:
    return file.parent.name if file.stem == "__init__" else file.stem


def _definitions(file: Path, module: ast.Module, methods: set[str]) -> Iterator[_Definition]:
    for node in ast.walk(module):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef):
            node.body = node.body[ast.get_docstring(node) is not None :] or [ast.Pass()]
    used = {node.id for node in ast.walk(module) if isinstance(node, ast.Name)}
    for statement in module.body:
        if isinstance(statement, ast.Import | ast.ImportFrom):
            for alias in statement.names:
                name = (alias.asname or alias.name).partition(".")[0]
                alone = copy(statement)
                alone.names = [alias]
                # An import that its file never uses is there for what it does.
                yield _Definition(file, name if name in used else ALWAYS, alone)
        elif isinstance(statement, ast.ClassDef) and statement.name in methods:
            members, statement.body = statement.body, [ast.Pass()]
            yield _Definition(file, _name_of(statement), statement)
            for member in members:
                name = member.name if isinstance(member, ast.FunctionDef) else _name_of(member)
                if isinstance(member, ast.AnnAssign):
                    member.annotation = ast.Constant(None)  # it only checks the option's value
                yield _Definition(file, name, member, statement.name)
        elif not isinstance(statement, ast.Pass):
            yield _Definition(file, _name_of(statement), statement)


def _name_of(statement: ast.stmt) -> str:
    """The one name that it defines, or `ALWAYS` if running it may do more than that."""
    match statement:
        case ast.FunctionDef(name=name, decorator_list=[]):
            return name
        case ast.ClassDef(name=name, decorator_list=[], keywords=[]):
            return name
        case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, value):
            if value is None or not any(isinstance(node, ast.Call) for node in ast.walk(value)):
                return name
    return ALWAYS
