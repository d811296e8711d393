"""Writing a new, working method from a template."""

import hashlib
import inspect
import re
import sys
from importlib import import_module, metadata, resources
from pathlib import Path
from string import Template

from uqbench.messages.errors import BadInput
from uqbench.plugins.registry import load_registry
from uqbench.store.files import write_bytes
from uqbench.store.overwriting import in_the_way, refuse

MAX_NAME_LENGTH = 40


def write_method(name: str, trained: bool, here: Path, overwrite: bool = False) -> Path:
    """Write it in `here`, or in its methods/ if uqbench reads that folder."""
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9.+_-]*", name) or len(name) > MAX_NAME_LENGTH:
        raise BadInput(
            f"{name!r} cannot name a method. Use up to {MAX_NAME_LENGTH} letters, digits and "
            ". + - _, and start with a letter."
        )
    name = name.removesuffix(".py")
    words = re.findall(r"[a-z0-9]+", name.lower())
    module, folder = "_".join(words), here / "methods"
    if not is_found(folder):
        folder = here
        # A file named random.py would break every script that is run beside it.
        if module in sys.stdlib_module_names or module in metadata.packages_distributions():
            module += "_method"
    kind = "trained" if trained else "post-hoc"
    template = resources.files("uqbench.plugins") / "templates" / f"{kind}.py.txt"
    stem = "".join(word.capitalize() for word in words)
    text = Template(template.read_text("utf-8")).substitute(name=name, stem=stem)
    path = folder / f"{module}.py"
    taken = load_registry().methods.get(name.lower())
    if taken and Path(inspect.getfile(taken)).resolve() != path.resolve():
        raise BadInput(f"There is already a method named {name.lower()!r}.")
    # The file is the user's from the start, so only the very same text may take its place.
    same = hashlib.sha256(content := text.encode()).hexdigest()
    refuse(dict.fromkeys(in_the_way(path, same), "exists"), overwrite, "name")
    write_bytes(path, content)
    return path


def is_found(folder: Path) -> bool:
    """Whether the methods in this folder need no --plugin."""
    return folder.resolve() in [
        Path(p).resolve() for p in import_module("uqbench.methods").__path__
    ]
