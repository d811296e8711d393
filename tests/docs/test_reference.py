"""docs/reference/ is made from the source."""

import re
import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest

from uqbench.experiment.flags import FLAGS, RunFlags
from uqbench.experiment.schema import Benchmark, Options, Suite
from uqbench.messages.flags import spelt
from uqbench.training.recipe import Recipe

reference = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[2] / "docs/reference.py")))
SETTINGS = {kind.name: reference.options_of(kind) for kind in reference.built_in_methods()} | {
    model.__name__: reference.keys_of(model)
    for model in (Suite, Benchmark, Options, Recipe, RunFlags)
}


def test_the_pages_are_current():
    written = {file.name: file.read_text("utf-8") for file in reference.FOLDER.glob("*.md")}
    assert written == reference.pages(), "Run `make docs`."


def test_every_flag_of_run_is_listed():
    page = (reference.FOLDER / "commands.md").read_text("utf-8")
    assert [name for name in FLAGS if f"| `{spelt(name)}` |" not in page] == []


@pytest.mark.parametrize("owner", SETTINGS)
def test_every_option_and_key_has_its_own_sentence_of_help(owner):
    sentence = re.compile(r"(?!Likewise|As in|The same|Of )[A-Z](\S*\s+){3,}\S*\.")
    settings = SETTINGS[owner]
    assert [each.name for each in settings if not sentence.fullmatch(each.help)] == []
    assert len({each.help for each in settings}) == len(settings)
