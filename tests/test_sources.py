import ast
import textwrap

from uqbench import sources
from uqbench.plugins import load_registry

PLUGIN = """
    from uqbench import PostHoc
    from .near import A

    class Mine(PostHoc):
        name = "mine"

        def uncertainty(self, outputs):
            from .deep.late import C
"""
FILES = {
    "plugin.py": PLUGIN,
    "near.py": "from . import far\nA = 1",
    "far.py": "import scipy\nB = 1",
    "deep/late.py": "C = 1",
    "unused.py": "D = 1",
    "__init__.py": "E = 1",
}
# Modules that the hashed code imports, but whose content cannot change a number.
HARMLESS = {
    "cache", "errors", "jobs.contenders", "plugins", "progress", "sources",
    "storage", "suite", "validation", "userdata.source", "userdata.store", "userdata.tables",
}  # fmt: skip


def source_of(write, folder, changed=None):
    for name, text in FILES.items():
        write(f"{folder}/{name}", textwrap.dedent(text) + "\n# edited" * (name == changed))
    registry = load_registry([write(f"{folder}/x", "").with_name("plugin.py")])
    return registry.sources[registry.method("mine")]


def test_the_hash_follows_every_local_import_and_nothing_else(write):
    original = source_of(write, "original")
    changed = {name: source_of(write, f"v{n}", name) != original for n, name in enumerate(FILES)}
    assert changed == {name: name != "unused.py" for name in FILES}
    assert [library.split()[0] for library in original.libraries] == ["scipy"]


def test_the_engine_hash_covers_all_that_its_code_imports():
    hashed = set()
    for part in sources.TRAINING_CODE + sources.SCORING_CODE:
        path = sources.ENGINE / part
        hashed |= set(path.glob("*.py")) if path.is_dir() else {path}
    imported = {
        node.module.removeprefix("uqbench.")
        for file in hashed
        for node in ast.walk(ast.parse(file.read_text("utf-8")))
        if isinstance(node, ast.ImportFrom) and node.module.startswith("uqbench.")
    }
    files = {name: sources.ENGINE / f"{name.replace('.', '/')}.py" for name in imported - HARMLESS}
    assert {name for name, file in files.items() if file.exists() and file not in hashed} == set()
    assert not any("report" in file.parts[-2:] for file in hashed)
