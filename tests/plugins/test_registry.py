import sys

import pytest

from uqbench import BadInput
from uqbench.networks.architecture import Architecture
from uqbench.plugins import registry as plugins
from uqbench.plugins.registry import Registry, load_registry

METHOD = """
    from uqbench import PostHoc

    class Mine(PostHoc):
        name = "{name}"
        {extra}

        def uncertainty(self, outputs):
            return -outputs.logits.amax(dim=1)
"""


def method(name="mine", extra=""):
    return METHOD.format(name=name, extra=extra)


def test_a_file_dropped_into_methods_is_found(write, monkeypatch):
    import uqbench.methods

    folder = write("more/dropped.py", method("dropped")).parent
    monkeypatch.setattr(uqbench.methods, "__path__", [*uqbench.methods.__path__, str(folder)])
    assert Registry(()).method("dropped").__module__ == "uqbench.methods.dropped"
    del sys.modules["uqbench.methods.dropped"]


@pytest.mark.parametrize("target", ["their_package.rule", "their_package.rule:Mine"])
def test_an_entry_point_is_found(write, monkeypatch, tmp_path, target):
    write("their_package/__init__.py", "")
    write("their_package/rule.py", method("theirs"))
    write("their_package-1.dist-info/METADATA", "Name: their-package\nVersion: 1\n")
    write("their_package-1.dist-info/entry_points.txt", f"[uqbench.methods]\nany = {target}\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert Registry(()).method("theirs").__module__ == "their_package.rule"
    del sys.modules["their_package.rule"], sys.modules["their_package"]


def test_two_of_the_users_plugins_with_one_name_are_both_named(write):
    with pytest.raises(BadInput, match=r"one\.py and Mine in .*other\.py"):
        load_registry([write(file, method("duq")) for file in ("one.py", "other.py")])


def test_the_users_plugin_takes_a_built_ins_name_and_the_run_says_so(write, bench):
    plugin = write("rival.py", method("energy"))
    assert load_registry([plugin]).method("energy").__name__ == "Mine"
    suite = 'methods = ["energy"]\n[benchmarks.m]\ntrain = "two-moons"'
    said = [x.reason for x in bench(suite, max_steps=2, plugins=(plugin,)).record.problems]
    assert [x for x in said if "energy is your plugin in rival.py" in x]


def test_a_built_in_file_given_again_is_no_clash():
    import uqbench.methods.duq

    assert load_registry([uqbench.methods.duq.__file__]).from_files == ["duq"]
    assert not load_registry([uqbench.methods.duq.__file__]).replaced


def test_a_stored_method_can_ask_for_the_built_in_that_a_plugin_has_replaced(write):
    registry = load_registry([write(f"{x}_rival.py", method(x)) for x in ("energy", "knn")])
    other = registry.with_built_ins(["Energy", "no-built-in"])
    assert other.method("energy") is load_registry().method("energy")
    assert other.code("energy") == load_registry().code("energy")
    assert other.replaced == {"knn": "knn_rival.py"}
    assert other.method("knn").__name__ == registry.method("energy").__name__ == "Mine"


def test_a_broken_plugin_does_not_fall_back_to_the_built_in_of_its_name(write):
    registry = load_registry([write("rival.py", method("energy", "x = 1 / 0"))])
    with pytest.raises(plugins.PluginUnusable, match="ZeroDivisionError"):
        registry.method("energy")
    assert registry.with_built_ins(["energy"]).method("energy") is load_registry().method("energy")


@pytest.mark.parametrize("name", ["mlp", "resnet20"])
def test_a_network_that_a_plugin_registers_takes_a_built_ins_place(write, monkeypatch, name):
    from timm.models import _registry

    monkeypatch.setattr(_registry, "_model_entrypoints", dict(_registry._model_entrypoints))
    monkeypatch.setattr(_registry, "_model_to_module", dict(_registry._model_to_module))
    plugin = f"""
        from timm.models import register_model
        from torch import nn

        @register_model
        def {name}(pretrained=False, **settings):
            return nn.Sequential(nn.Flatten(), nn.Linear(16, 7))
    """
    assert load_registry([write("nets.py", plugin)]).replaced == {name: "nets.py"}
    assert Architecture(name=name, shape=(1, 4, 4), classes=3).network().width == 7


@pytest.mark.parametrize(
    ("extra", "reason"),
    [
        ("x = 1 / 0", "ZeroDivisionError"),
        ("x = (", "SyntaxError"),
        ("raise SystemExit(3)", "SystemExit"),
        ("needs = ('validaton',)", "Did you mean 'validation'"),
        ("needs = ('validation')", "with the comma"),
        ("scoring_options = ('k')", "with the comma"),
        ("size: int = 1; scoring_options = ('sise',)", "Did you mean 'size'"),
        ("del name", "Mine needs a name"),
        ("k: int = 0.5", "The option 'k'"),
        ("recipe = {'epoch': 3}", "Did you mean 'epochs'"),
    ],
)
def test_a_plugin_that_raises_at_import_is_set_aside(write, extra, reason):
    registry = load_registry([write("broken.py", method(extra=extra))])
    assert "duq" in registry.methods
    with pytest.raises(plugins.PluginUnusable, match=reason):
        registry.method("mine")


def test_plugins_never_get_each_others_siblings(write):
    files = []
    for name in ("one", "two"):
        write(f"{name}/shared_rule.py", f"NAME = '{name}'")
        files.append(write(f"{name}/plugin.py", method(name, "import shared_rule")))
    registry = load_registry(files)
    assert registry.from_files == ["one"]
    assert "Write `from . import shared_rule`" in registry.broken[0].reason


def test_options_are_typed_fields_with_defaults(write):
    fields = "; ".join(
        [
            "k: int = 3",
            "sizes: tuple[float, ...] = (1,)",
            "fitted: float",
            "plain = 1",
            "from torch import Tensor",
            "bank: Tensor | None = None",
        ]
    )
    mine = load_registry([write("mine.py", method(extra=fields))]).method("mine")
    assert mine(sizes=[2, 3]).options == {"k": 3, "sizes": [2.0, 3.0]}
    for wrong in ("3", 3.5, True):
        with pytest.raises(BadInput, match="The option 'k' of 'mine'"):
            mine(k=wrong)
