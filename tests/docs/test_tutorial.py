"""docs/plugins.md is run, and docs/methods.md is compared with the methods."""

import re
import shlex
import tomllib
from pathlib import Path

import pytest
from typer.testing import CliRunner

import uqbench
from uqbench.api import launch
from uqbench.cli import app
from uqbench.experiment.configured import Labels
from uqbench.experiment.schema import built_in_suites, read_suite
from uqbench.interface.method import NEEDS
from uqbench.jobs.checks import CHECKS
from uqbench.plugins.registry import Registry, load_registry

DOCS = Path(__file__).parents[2] / "docs"
REFERENCE = (DOCS / "methods.md").read_text("utf-8")
# A reader may have made `my-idea` in this checkout, and `new` refuses a name that is taken.
TUTORIAL = re.sub(r"my([-_])idea", r"tutorial\1idea", (DOCS / "plugins.md").read_text("utf-8"))
BLOCKS = re.findall(r"^```(\w+)\n(.*?)^```", TUTORIAL, re.MULTILINE | re.DOTALL)
FILES = {text.split()[1]: text for kind, text in BLOCKS if kind in ("python", "toml")}
# Not all that is in methods/: one that a user drops there needs no section of the manual.
DESCRIBED = re.findall(r"^### `(.+)`$", REFERENCE, re.MULTILINE)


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
    for label in ("tutorial-idea", "box-wide", "box-tuned", "box@unit-logits"):
        assert f"score {label}, seed 0" in printed


def test_the_tutorials_entry_point_is_found(write, tmp_path, monkeypatch):
    project = tomllib.loads(FILES["pyproject.toml"])["project"]
    ((group, entries),) = project["entry-points"].items()
    lines = [f"[{group}]", *(f"{name} = {target}" for name, target in entries.items())]
    # What an installer writes.
    write("my_methods-1.0.dist-info/METADATA", f"Name: {project['name']}\nVersion: 1.0\n")
    write("my_methods-1.0.dist-info/entry_points.txt", "\n".join(lines))
    write("top_logit.py", FILES["top_logit.py"])
    monkeypatch.syspath_prepend(tmp_path)
    assert Registry(()).method("top-logit").__module__ == "top_logit"


def test_the_tutorial_names_the_whole_api_and_every_need_and_check():
    expected = [f"`{name}`" for name in uqbench.__all__] + [f'| `"{need}"` |' for need in NEEDS]
    expected += [f"| {check} |" for check in CHECKS]
    assert [text for text in expected if text not in TUTORIAL] == []


@pytest.mark.parametrize("name", DESCRIBED)
def test_the_reference_lists_exactly_a_methods_options(name):
    described_with = {"spherical-duq": "duq"}.get(name, name)  # whose options it has
    section = REFERENCE.split(f"### `{described_with}`\n")[1].split("\n#")[0]
    in_a_table = re.findall(r"^\| `(\w+)` \|", section, re.MULTILINE)
    in_a_sentence = re.findall(
        r"`(\w+)`", " ".join(section.split()).partition("The option")[2].partition(". ")[0]
    )
    assert {*in_a_table, *in_a_sentence} == set(load_registry().method(name)().options)


def test_the_reference_describes_the_methods_that_the_suite_all_runs():
    labels = read_suite(built_in_suites()["all"]).methods
    assert {name for label in labels for name in label.split("@")} == set(DESCRIBED)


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

    assert listed == set(filter(accepted, (f"{a}@{b}" for a in DESCRIBED for b in DESCRIBED)))
