"""Nothing replaces a file of the user's, or another experiment's results, without --overwrite."""

import errno
import json
import runpy
import shlex
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import typer
from typer.testing import CliRunner

import uqbench
from uqbench import BadInput, Outputs
from uqbench.api import launch
from uqbench.cli import app
from uqbench.jobs import scoring
from uqbench.plugins.saved import save_method
from uqbench.report.tables import detection
from uqbench.store import mapped
from uqbench.store.overwriting import RECEIPTS

SUITE = "methods = ['softmax', 'knn']\n[benchmarks.d]\ntrain = 'train.csv'\nood = 'ood.csv'\n"
SUITE += "epochs = 8\nbackbone = 'paper-mlp'\n"
TRAIN = "--ood a/ood.csv --methods softmax --epochs 8 --backbone paper-mlp"
WRITERS = {
    # The command line, the file that it writes, and whether {} = b is another experiment.
    "run": ("run {}/suite.toml --out out", "out/report.md", True),
    "report": ("report {}/run --out out", "out/results.csv", True),
    "report as LaTeX": ("report {}/run --table main.tex", "main.tex", False),
    "report as Markdown": ("report {}/run --table main.md", "main.md", False),
    "report as CSV": ("report {}/run --table main.csv", "main.csv", False),
    "inputs": ("inputs {}/run --out list.csv", "list.csv", False),
    "import": ("import {0}/scores.csv --like {0}/run --method m --out out", "out/report.md", True),
    "export": ("export {}/run --method knn --out out", "out/detector.json", True),
    "predict": ("predict a/detector {}/ood.csv --out out.csv", "out.csv", True),
    "select": (
        "select --pool {}/train.csv --count 3 --method random --out out.csv",
        "out.csv",
        True,
    ),
    "new": ("new unheard-of", "unheard_of.py", False),
}
ONLY_IN_THE_CACHE = {"list", "check", "cache"}


def command(line, status=0):
    result = CliRunner().invoke(app, shlex.split(line), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def contents(folder="."):
    return {path: path.is_file() and path.read_bytes() for path in Path(folder).rglob("*")}


def refused(line, name):
    before = contents()
    said = command(line, 2)
    assert name in said and "--overwrite" in said and "Device" not in said
    assert contents() == before


def forget_origins(record):
    """As the earlier releases wrote it."""
    content = json.loads(Path(record).read_bytes())
    later = ("origins", "origin", "checksum", "training_data")
    Path(record).write_text(json.dumps({x: y for x, y in content.items() if x not in later}))


@pytest.fixture(scope="module", autouse=True)
def little_content():
    """What the files hold is tested elsewhere, and takes most of the time."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("uqbench.report.figures.draw", lambda view: [("roc.pdf", b"figure")])
        patch.setattr("uqbench.report.publishing.tables_of", lambda view: [detection(view)])
        patch.setattr("uqbench.report.pages.render", lambda run, read: [run.results.to_csv()] * 2)
        patch.setattr("uqbench.report.terminal.print_summary", lambda run: None)
        patch.setattr(launch, "print_summary", lambda run: None)
        patch.setattr("importlib.metadata.packages_distributions", dict)
        patch.setattr("os.fsync", lambda descriptor: None)
        yield


@pytest.fixture(scope="module")
def made(tmp_path_factory, little_content):
    """Two experiments, a/ and b/, whose suites and files have the same names."""
    project = tmp_path_factory.mktemp("project")
    with pytest.MonkeyPatch.context() as patch:
        for seed, name in enumerate("ab"):
            (project / name).mkdir()
            patch.chdir(project / name)
            random, labels = np.random.default_rng(seed), (np.arange(300) + seed) % 3
            train = pd.DataFrame(random.normal(6 * np.eye(3)[labels]), columns=[*"xyz"])
            train.assign(label=labels).to_csv("train.csv", index=False)
            pd.DataFrame(random.normal(9, size=(20, 3)), columns=[*"xyz"]).to_csv(
                "ood.csv", index=False
            )
            Path("suite.toml").write_text(SUITE)
            command("run suite.toml --out run")
            command("export run --method knn --out detector")
            uqbench.load_run("run").inputs.assign(uncertainty=random.random(80)).to_csv(
                "scores.csv"
            )
    return project


@pytest.fixture(autouse=True)
def project(made, tmp_path, monkeypatch):
    """A clone, so that every test covers a project that has moved."""
    monkeypatch.chdir(shutil.copytree(made, tmp_path / "project"))
    return tmp_path / "project"


def test_every_command_that_writes_has_the_flag_and_is_tried_below():
    commands = typer.main.get_command(app).commands
    assert commands.keys() - ONLY_IN_THE_CACHE == {name.split()[0] for name in WRITERS}
    for name in commands:
        assert ("overwrite" in command(f"{name} --help")) == (name not in ONLY_IN_THE_CACHE)


@pytest.mark.parametrize(("line", "name", "differs"), WRITERS.values(), ids=WRITERS)
def test_a_command_replaces_only_its_own(line, name, differs):
    first, second, file = line.format("a"), line.format("b"), Path(name)
    file.parent.mkdir(exist_ok=True)
    for each in (file, beside := file.with_name("notes.txt")):
        each.write_text("mine")
    refused(first, name)
    command(f"{first} --overwrite")
    command(first)
    written = file.read_text()
    assert written != "mine"
    if differs:
        refused(second, file.parent.name)
    command(f"{second} --overwrite" if differs else second)
    assert file.read_text() != written or first == second
    text = file.read_text()
    file.write_text(text.replace("0.95", "0.5") if file.suffix == ".json" else f"{text} edited")
    refused(second, name)
    assert beside.read_text() == "mine"


def test_a_folder_is_never_replaced_by_a_file():
    Path("main.tex").mkdir()
    assert "no ordinary file" in command("report a/run --table main.tex --overwrite", 2)


def test_the_same_suite_is_the_same_experiment_however_it_is_named(project, monkeypatch):
    Path("a/suite.toml").write_text(SUITE.replace("'softmax', ", ""))
    Path("link").symlink_to("a")
    command("run link/suite.toml --out a/run")
    assert uqbench.load_run("a/run").record.labels == ["knn"]
    assert project.name not in Path("a/run/run.json").read_text()
    Path("a/run").rename("moved")
    monkeypatch.chdir("b")
    command("run ../a/suite.toml --out ../moved")
    refused("run suite.toml --out ../moved", "run.json")


def test_the_same_training_data_is_the_same_experiment(project):
    command(f"run --train a/train.csv {TRAIN}")
    refused(f"run --train b/train.csv {TRAIN}", "reports/train/run.json")
    command(f"run --train {project}/b/../a/train.csv {TRAIN} --methods knn")
    assert uqbench.load_run("reports/train").record.labels == ["softmax", "knn"]


def test_a_suite_of_the_users_is_not_the_built_in_one_of_its_name(monkeypatch):
    shutil.copy("a/suite.toml", "a/quick.toml")
    command("run a/quick.toml")
    monkeypatch.setattr(launch, "planned", lambda *given: pytest.fail("the run started"))
    refused("run quick", "reports/quick/run.json")


def test_what_an_earlier_release_wrote_is_repeated_in_place():
    lines = [
        "run a/suite.toml --out a/run",
        "export a/run --method knn --out a/detector",
        "predict a/detector a/ood.csv --out out.csv",
        "import a/scores.csv --like a/run --method m --out m",
        "report a/run m --out both --sets ood --table main.csv",
    ]
    forget_origins("a/run/run.json")
    for line in lines:
        command(line)
    for record in ("a/run/run.json", "a/detector/detector.json", "m/run.json", "both/run.json"):
        forget_origins(record)
    shutil.rmtree(RECEIPTS)
    refused("run b/suite.toml --out a/run", "run.json")
    refused("report b/run --out both", "run.json")
    refused("predict b/detector a/ood.csv --out out.csv", "out.csv")
    for line in lines:
        command(line)


def test_an_earlier_releases_run_is_repeated_behind_a_link(tmp_path):
    (tmp_path / "scratch").mkdir()
    Path("reports").symlink_to(tmp_path / "scratch")
    command("run a/suite.toml")
    forget_origins("reports/suite/run.json")
    refused("run b/suite.toml", "run.json")
    command("run a/suite.toml")


def test_a_merge_may_gain_runs_but_not_lose_them():
    for label in "mn":
        command(f"import a/scores.csv --like a/run --method {label} --out {label}")
    command("report a/run m")
    refused("report a/run n", "reports/merged/run.json")
    refused("run a/suite.toml --out reports/merged", "run.json")
    refused("report a/run m --out a/run", "run.json")
    command("report n m a/run")
    assert uqbench.load_run("reports/merged").record.labels == ["n", "m", "softmax", "knn"]


@pytest.mark.parametrize("name", ["tables/d-detection.tex", "figures/d-roc.pdf", "samples.parquet"])
def test_an_edited_part_of_a_report_stops_a_repeat_at_once(name):
    if (file := Path("a/run", name)).suffix == ".parquet":
        pd.read_parquet(file).assign(checked=True).to_parquet(file)
    else:
        file.write_text("mine")
    refused("run a/suite.toml --out a/run", file.name)


def test_an_import_does_not_replace_a_run_of_its_own_label():
    command("run a/suite.toml --methods knn --out knn")
    refused("import a/scores.csv --like a/run --method knn --out knn", "run.json")


def test_a_prediction_spares_its_input_and_another_detectors_rows():
    refused("predict a/detector a/ood.csv --out a/ood.csv", "a/ood.csv")
    command("predict a/detector a/ood.csv --out out.csv")
    refused("predict b/detector a/ood.csv --out out.csv", "out.csv")
    command("export a/run --method softmax --out a/detector")
    command("predict ./a/detector b/ood.csv a/ood.csv --out out.csv")
    assert len(pd.read_csv("out.csv")) == 40


def test_a_table_is_replaced_through_a_link_and_without_a_cache(cache):
    command("report a/run --table a/main.csv")
    Path("link.csv").symlink_to("a/main.csv")
    command("report a/run --methods knn --table link.csv")
    assert pd.read_csv("a/main.csv")["method"].tolist() == ["knn"] and not cache.exists()


def outputs(seed, count=90):
    labels = np.arange(count) % 3
    logits = np.random.default_rng(seed).normal(6 * np.eye(3)[labels]).astype("f4")
    return Outputs(np.tile(logits, 2), logits, labels)


CALLS = {
    "run": lambda x, **more: uqbench.run(f"{'ab'[x]}/suite.toml", out="out", **more),
    "Run.save": lambda x, **more: uqbench.load_run(f"{'ab'[x]}/run").save("out", **more),
    "compare": lambda x, **more: uqbench.compare(
        test=outputs(x), ood={"far": outputs(7)}, methods="energy", out="out", **more
    ),
    "fit": lambda x, **more: uqbench.fit("energy", validation=outputs(x)).save("out", **more),
    "load": lambda x, **more: uqbench.load_detector(f"{'ab'[x]}/detector").save("out", **more),
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_a_call_replaces_only_its_own(call):
    call(0)
    call(0)
    before = contents()
    with pytest.raises(BadInput, match=r"another experiment's .* overwrite=True"):
        call(1)
    assert contents() == before
    call(1, overwrite=True)
    assert contents() != before


def test_a_table_and_a_method_spare_the_users_file():
    table, method = uqbench.load_run("a/run").paper_table(), uqbench.load_detector("a/detector")
    for save in (table.save, lambda path, overwrite: save_method(method._method, path, overwrite)):
        (file := Path("main.tex")).write_text("mine")
        with pytest.raises(BadInput, match=r"main\.tex"):
            save(file, False)
        assert file.read_text() == "mine"
        save(file, True)
        save(file, False)
        assert file.read_bytes() != b"mine"


def test_publishing_spares_another_experiment_and_the_users_notes():
    script = Path(__file__).parents[2] / "reports/published/publish.py"
    publish, out = runpy.run_path(str(script))["publish"], Path("published")
    command("run b/suite.toml")
    publish(Path("a/run"), out, False)
    (out / "notes.md").write_text("mine")
    with pytest.raises(BadInput, match="another experiment"):
        publish(Path("reports/suite"), out, False)
    publish(Path("reports/suite"), out, True)
    assert {file.suffix for file in out.rglob("*.*")} == {".json", ".md", ".csv"}
    assert (out / "notes.md").exists() and not (out / "comparisons.csv").exists()


@pytest.fixture
def own_cache(made, tmp_path, monkeypatch):
    """A copy of what `made` has cached."""
    copy = shutil.copytree(mapped.cache_folder(), tmp_path / "cache")
    monkeypatch.setenv("UQBENCH_CACHE", str(copy))
    return copy


def test_a_full_cache_leaves_the_whole_report(own_cache, monkeypatch):
    def full(*given):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(scoring, "save_state", full)
    before = contents("a/run")
    said = command("run a/suite.toml --out a/run --force knn", 1)
    assert "left as it was" in said and "knn on d, seed 0" in said and "--overwrite" in said
    assert before.items() <= contents("a/run").items()
    command("run a/suite.toml --out a/run --overwrite", 1)
    assert set(uqbench.load_run("a/run").results["method"]) == {"softmax"}


def test_a_repeat_that_is_stopped_halfway_leaves_the_whole_report(own_cache, monkeypatch):
    def collect_until_d(runner, name, collect=launch.Runner._collect):
        if name == "d":
            raise KeyboardInterrupt
        collect(runner, name)

    # The new benchmark ends first, and would be reported while the earlier one trains again.
    untrained = "[benchmarks.{}]\ntrain = 'train.csv'\nood = 'ood.csv'\nepochs = {}\n"
    Path("a/suite.toml").write_text(
        "methods = ['knn']\n" + untrained.format("e", 1) + untrained.format("d", 2)
    )
    monkeypatch.setattr(launch.Runner, "_collect", collect_until_d)
    before = contents("a/run")
    command("run a/suite.toml --out a/run", 130)
    assert contents("a/run") == before


@pytest.mark.parametrize("lost", ["plugin", "package", "data"])
def test_what_can_no_longer_be_had_costs_the_report_no_scores(lost, monkeypatch):
    command("new unheard-of")
    Path("a/suite.toml").write_text(
        "skip_missing_data = true\n" + SUITE.replace("'ood.csv'", "['ood.csv', 'far']")
    )
    Path("far.py").write_text(
        "import os, numpy, uqbench\n"
        "class Far(uqbench.Dataset):\n"
        "    name, splits = 'far', ('test',)\n"
        "    def load(self, split):\n"
        "        if os.environ.get('LOST'): raise uqbench.DataUnavailable('It is gone.')\n"
        "        return uqbench.Data(numpy.arange(30, dtype='f4').reshape(10, 3))\n"
    )
    line = "run a/suite.toml --out a/run --plugin far.py --plugin "
    command(line + "unheard_of.py")
    before, text = contents("a/run"), Path("unheard_of.py").read_text()
    if lost == "data":
        monkeypatch.setenv("LOST", "1")
    ending = {"plugin": "\n1 / 0\n", "package": "\n    requires = ('unheard_of_package',)\n"}
    Path("edited.py").write_text(text + ending.get(lost, ""))
    assert "left as it was" in command(line + "edited.py", 1)
    assert before.items() <= contents("a/run").items()


def test_exporting_predicting_and_reporting_write_nothing_to_the_cache(own_cache):
    shutil.rmtree(own_cache / "locks")
    (own_cache / "locks").touch()  # which stops even root from taking a lock
    before = contents(own_cache)
    command("export a/run --out out")
    command("predict out a/ood.csv --out out.csv")
    command("report a/run --out copy --table main.tex")
    assert contents(own_cache) == before and len(pd.read_csv("out.csv")) == 20


def test_a_large_array_needs_no_cache(write, monkeypatch):
    monkeypatch.setenv("UQBENCH_CACHE", str(write("a-file", "") / "cache"))
    monkeypatch.setattr(mapped, "LARGE_BYTES", 8)
    assert mapped.stacked([np.ones((2, 3))] * 2, 4).sum() == 12


def test_a_detector_says_what_training_data_it_holds(capsys):
    assert "It holds training data: the rows of `bank`" in command(
        "export a/run --method knn --out out"
    )
    stated = json.loads(Path("out/detector.json").read_bytes())["training_data"]
    assert stated["per_input"] == {"bank": [224, 21]}
    assert "no array of rows" in command("export a/run --method softmax --out out")
    uqbench.fit("nnguide", train=outputs(0, 900), validation=outputs(1)).save("fitted")
    assert "`bank` (500 × 6)" in capsys.readouterr().err
