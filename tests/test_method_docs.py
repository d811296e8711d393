"""docs/plugins.md is run, and docs/methods.md is compared with the methods."""

import re
import shlex
import tomllib
from pathlib import Path

import pytest
from typer.testing import CliRunner

import uqbench
from uqbench import runner
from uqbench.checks import CHECKS
from uqbench.cli import app
from uqbench.jobs.contenders import Labels
from uqbench.method import NEEDS
from uqbench.plugins import Registry, load_registry

DOCS = Path(__file__).parents[1] / "docs"
TUTORIAL, REFERENCE = ((DOCS / name).read_text("utf-8") for name in ("plugins.md", "methods.md"))
BLOCKS = re.findall(r"^```(\w+)\n(.*?)^```", TUTORIAL, re.MULTILINE | re.DOTALL)
FILES = {text.split()[1]: text for kind, text in BLOCKS if kind in ("python", "toml")}
BUILT_IN = {
    name: method
    for name, method in load_registry().methods.items()
    if method.__module__.startswith("uqbench.methods.")
}


@pytest.mark.slow
def test_the_tutorials_commands_do_what_it_says(write, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(runner, "publish", lambda run, folder: None)  # drawing takes the longest
    monkeypatch.setattr(runner, "print_summary", lambda *arguments: None)
    for name, text in FILES.items():
        write(name, text)
    printed = ""
    for kind, text in BLOCKS:
        for line in text.splitlines() if kind == "sh" else []:
            result = CliRunner().invoke(app, shlex.split(line, comments=True)[1:])
            status = int(line.partition("# exits with")[2] or 0)
            assert result.exit_code == status, f"{line}\n{result.output}"
            assert result.exception is None or isinstance(result.exception, SystemExit)
            printed += result.output
        assert kind != "text" or text in printed
    for label in ("my-idea", "box-wide", "box-tuned", "box@logit-norm"):
        assert f"score {label}, seed 0" in printed
    assert any("faulty" in log.read_text() for log in tmp_path.glob("reports/*/logs/*"))


def test_the_tutorials_entry_point_is_found(write, tmp_path, monkeypatch):
    project = tomllib.loads(FILES["pyproject.toml"])["project"]
    ((group, entries),) = project["entry-points"].items()
    lines = [f"[{group}]", *(f"{name} = {target}" for name, target in entries.items())]
    # What an installer writes.
    write("my_methods-1.0.dist-info/METADATA", f"Name: {project['name']}\nVersion: 1.0\n")
    write("my_methods-1.0.dist-info/entry_points.txt", "\n".join(lines))
    write("max_logit.py", FILES["max_logit.py"])
    monkeypatch.syspath_prepend(tmp_path)
    assert Registry(()).method("max-logit").__module__ == "max_logit"


def test_the_tutorial_names_the_whole_api_and_every_need_and_check():
    expected = [f"`{name}`" for name in uqbench.__all__] + [f'| `"{need}"` |' for need in NEEDS]
    expected += [f"| {check} |" for check in CHECKS]
    assert [text for text in expected if text not in TUTORIAL] == []


@pytest.mark.parametrize("name", BUILT_IN)
def test_the_reference_lists_exactly_a_methods_options(name):
    section = REFERENCE.split(f"### `{name}`\n")[1].split("\n#")[0]
    assert set(re.findall(r"^\| `(\w+)` \|", section, re.MULTILINE)) == set(
        BUILT_IN[name]().options
    )


def test_the_reference_lists_exactly_the_pairings_that_are_accepted():
    listed = set()
    for row in re.findall(
        r"^\| (`.*) \|$", REFERENCE.split("## Pairings")[1].split("\n#")[0], re.M
    ):
        rules, hosts = (re.findall(r"`(.+?)`", cell) for cell in row.split("|"))
        listed |= {f"{rule}@{host}" for rule in rules for host in hosts}

    def accepted(label):
        try:
            return Labels(load_registry(), [], {}).resolve(label)
        except uqbench.BadInput:
            return None

    assert listed == set(filter(accepted, (f"{a}@{b}" for a in BUILT_IN for b in BUILT_IN)))
