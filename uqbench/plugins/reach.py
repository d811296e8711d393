"""The part of a method's code that may decide its weights.

That is all of its files, but for the members of method classes that only scoring uses. Such a
member is left out only if the rest of the code never mentions its name.
"""

import ast
import inspect
import sys
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path

from uqbench.interface.method import Method
from uqbench.store.code import CodeHash, follow_imports
from uqbench.store.files import digest

AFTER_TRAINING = {
    "predict", "fit_on", "fit", "uncertainty", "log_probabilities", "failed_assumption",
    "departures", "cost", "paper", "note", "scoring_options", "choose_batch",
}  # fmt: skip
_PLAIN_DECORATORS = ("property", "staticmethod", "classmethod", "torch.")
"""Any other may hand the function to code that calls it under another name."""


@cache
def training_code(method: type[Method], code: CodeHash) -> CodeHash:
    if not code.files:  # a class from a notebook
        return code
    visible = filter(inspect.isclass, vars(sys.modules[method.__module__]).values())
    classes = {
        (Path(inspect.getfile(each)).resolve(), each.__qualname__)
        for each in [*method.__mro__, *visible]
        if issubclass(each, Method) and each.__module__ in sys.modules
    }
    # What the interface's own members use, where the plugin's text does not show it.
    implied = {
        "predict": {"uncertainty", "log_probabilities"},
        "fit_on": {"fit"},
        "options": set(method.scoring_options),
        "*": AFTER_TRAINING | set(method.scoring_options),
    }
    unused = set(implied["*"])
    while True:
        trees, libraries = follow_imports(code.file, partial(_without, unused, classes, code))
        mentioned = {name for tree in trees.values() for name in _mentions(tree)}
        mentioned.update(*(implied[name] for name in mentioned & implied.keys()))
        if not unused & mentioned:
            break
        unused -= mentioned
    if not trees.keys() <= code.files.keys():  # an import leads elsewhere than when it was loaded
        return code
    files = {file: code.files[file] for file in trees}
    compiled = [text.hex() for file, text in files.items() if file.suffix != ".py"]
    text = digest([ast.unparse(tree) for tree in trees.values()], compiled)
    return CodeHash(text, libraries, files, tuple(trees.values()))


def _without(
    unused: set[str], classes: set[tuple[Path, str]], code: CodeHash, file: Path
) -> ast.Module:
    """The file without docstrings, and without these members of these classes."""
    tree = ast.parse(code.files.get(file, b"") if file.suffix == ".py" else b"")
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef):
            node.body = [each for each in node.body if not _is_docstring(each)]
    for node in tree.body:
        if isinstance(node, ast.ClassDef) and (file, node.name) in classes:
            node.body = [member for member in node.body if _name_of(member) not in unused]
    return tree


def _is_docstring(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)


def _name_of(member: ast.stmt) -> str | None:
    match member:
        case ast.FunctionDef(name=name, decorator_list=decorators):
            plain = all(ast.unparse(each).startswith(_PLAIN_DECORATORS) for each in decorators)
            return name if plain else None
        case ast.Assign([ast.Name(name)]) | ast.AnnAssign(ast.Name(name)):
            return name
    return None


def _mentions(tree: ast.Module) -> Iterator[str]:
    """Every name by which the code could get at a member. "*" stands for any."""
    for node in ast.walk(tree):
        match node:
            case ast.Attribute(attr=name) | ast.Constant(str(name)) if name != "*":
                yield name
            case ast.Call(ast.Name("getattr" | "vars"), [ast.Name("self"), *rest]):
                if not (rest and isinstance(rest[0], ast.Constant)):
                    yield "*"
            case ast.ClassDef(body=members):  # in its body, a member goes by its bare name
                values = (each for each in members if not isinstance(each, ast.FunctionDef))
                parts = (part for each in values for part in ast.walk(each))
                yield from (part.id for part in parts if isinstance(part, ast.Name))
