"""docs/plugins.md is run."""

import re
import shlex
import tomllib
from pathlib import Path

import pytest
from typer.testing import CliRunner

import uqbench
from uqbench.api import launch
from uqbench.cli import app
from uqbench.interface.method import NEEDS
from uqbench.jobs.checks import CHECKS
from uqbench.jobs.choice_checks import CHOICE_CHECKS
from uqbench.plugins.registry import Registry

DOCS = Path(__file__).parents[2] / "docs"
# A reader may have made `my-idea` in this checkout, and `new` refuses a name that is taken.
TUTORIAL = re.sub(r"my([-_])idea", r"tutorial\1idea", (DOCS / "plugins.md").read_text("utf-8"))
BLOCKS = re.findall(r"^```(\w+)\n(.*?)^```", TUTORIAL, re.MULTILINE | re.DOTALL)
FILES = {text.split()[1]: text for kind, text in BLOCKS if kind in ("python", "toml")}


@pytest.mark.slow
def test_the_tutorials_commands_do_what_it_says(write, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(launch, "publish", lambda *arguments: None)  # drawing takes the longest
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
    for label in ("tutorial-idea", "box", "unit-logits", "box@unit-logits"):
        assert f"score {label}, seed 0" in printed
    assert "labelling by each-class, seed 0" in printed


def test_the_tutorials_entry_point_is_found(write, tmp_path, monkeypatch):
    project = tomllib.loads(FILES["pyproject.toml"])["project"]
    ((group, entries),) = project["entry-points"].items()
    lines = [f"[{group}]", *(f"{name} = {target}" for name, target in entries.items())]
    # What an installer writes.
    write("my_methods-1.0.dist-info/METADATA", f"Name: {project['name']}\nVersion: 1.0\n")
    write("my_methods-1.0.dist-info/entry_points.txt", "\n".join(lines))
    write("box.py", FILES["box.py"])
    monkeypatch.syspath_prepend(tmp_path)
    assert Registry(()).method("box").__module__ == "box"


def test_the_tutorial_names_the_whole_api_and_every_need_and_check():
    expected = [f"`{name}`" for name in uqbench.__all__] + [f'| `"{need}"` |' for need in NEEDS]
    expected += [f"| {check} |" for check in CHECKS | CHOICE_CHECKS]
    assert [text for text in expected if text not in TUTORIAL] == []
