import sys
import textwrap

from uqbench.plugins.registry import load_registry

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


def source_of(write, folder, changed=None):
    for name, text in FILES.items():
        write(f"{folder}/{name}", textwrap.dedent(text) + "\n# edited" * (name == changed))
    registry = load_registry([write(f"{folder}/x", "").with_name("plugin.py")])
    return registry.hashes[registry.method("mine")]


def test_the_hash_follows_every_local_import_and_nothing_else(write):
    original = source_of(write, "original")
    changed = {name: source_of(write, f"v{n}", name) != original for n, name in enumerate(FILES)}
    assert changed == {name: name != "unused.py" for name in FILES}
    assert [library.split()[0] for library in original.libraries] == ["scipy"]


def test_a_package_counts_as_one_wherever_it_is_installed(write, monkeypatch, tmp_path):
    write("target/far_library/__init__.py", "")
    write("target/far_library-3.dist-info/METADATA", "Name: far-library\nVersion: 3\n")
    write("target/far_library-3.dist-info/RECORD", "far_library/__init__.py,,\n")
    monkeypatch.syspath_prepend(tmp_path / "target")
    plugin = write(
        "plugin.py", textwrap.dedent(PLUGIN).replace("from .near import A", "import far_library")
    )
    code = (registry := load_registry([plugin])).hashes[registry.method("mine")]
    assert (list(code.files), code.libraries, code.reads()) == ([plugin], ("far_library 3",), set())
    del sys.modules["far_library"]
