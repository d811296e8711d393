import json
import subprocess
import sys

import numpy as np
import pytest
from typer.testing import CliRunner

from uqbench.cli import app

SUITE = """\
methods = ["softmax"]

[benchmarks.digits]
train = "digits"
backbone = "mlp"
epochs = 3
"""


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("UQBENCH_DATA", str(tmp_path))

    def invoke(text, *flags):
        (tmp_path / "mine.toml").write_text(text, encoding="utf-8")
        return CliRunner().invoke(app, ["run", "mine.toml", *flags], catch_exceptions=False)

    return invoke


def refused(result, cache):
    assert result.exit_code == 2
    assert not (cache / "networks").exists()
    (line,) = result.stderr.splitlines()
    return line


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("epochs", "epoch", "benchmarks.digits: Unknown key 'epoch'. Did you mean 'epochs'?"),
        ("methods", "method", "Did you mean 'methods'?"),
        ('"softmax"', '"sofmax"', "Unknown method 'sofmax'. Did you mean 'softmax'?"),
        ('"digits"', '"digit"', "Unknown data set 'digit'. Did you mean 'digits'?"),
        ('"digits"', '"parts/"', "There is no file or folder"),
        ('"mlp"', '"small_cnn"', "Did you mean 'small-cnn'?"),
        ('"mlp"', '"resnet18.a9"', "Unknown tag 'a9'"),
        ("3", '"3"', "digits.epochs: Input should be a valid integer, not '3'."),
        ("3", "0", "greater than 0"),
        ("3", "", "cannot be read as TOML"),
        ('train = "digits"', "", "digits.train: this key is required"),
        ("3", "3\nood = ['mnsit']", "Did you mean 'mnist'?"),
        ("3", "3\nood = ['mnist']", "mnist-test.npz"),
        ("3", "3\nhold_out = [10]", "Unknown class to hold out '10'"),
        ("3", "3\nrecipe.learningrate = 1", "Did you mean 'learning_rate'?"),
        ("3", "3\nrecipe.learning_rate = nan", "finite"),
        ("3", "3\noptions.duqq.length_scale = 1", "Did you mean 'duq'?"),
        ("3", "3\noptions.duq.lenght_scale = 1", "Did you mean 'length_scale'?"),
        ("3", "3\noptions.duq.length_scale = 'big'", "valid number, not 'big'"),
        ("3", "3\noptions.duq.length_scale = inf", "finite"),
        ("3", "3\noptions.duq.recipe.flip = 1", "valid boolean"),
        ("3", "3\noptions.mine.like = 'duqq'", "Did you mean 'duq'?"),
        ("3", "3\noptions.a.like = 'b'\noptions.b.like = 'A'", "`like` goes in a circle"),
        ("methods", "include = 'moon'\nmethods", "Did you mean 'moons'?"),
        ("methods", "include = 'quick'\nmethods", "two benchmarks are named 'digits'"),
        ("3", "3\nreferences.source = 'x'", "It has no figures"),
        ("3", "3\nreferences.accuracy.duq = 0.9", "source: this key is required"),
        ("3", "3\nreferences = {source='x', accuracy.duq=92.1}", "write 0.921 for 92.1%"),
        ("3", "3\nreferences = {source='x', accuracy.duqq=0.9}", "Did you mean 'duq'?"),
        ("3", "3\nreferences = {source='x', auroc.duq=0.9}", "auroc.duq"),
        ("3", "3\nreferences = {source='x', auroc.heldout.duq=0.9}", "Did you mean 'held-out'?"),
        ("3", "3\nmean = [128]", "divide by 255"),
        ("3", "3\n[benchmarks.later]\ntrain = 'kmnist'", "kmnist-train.npz"),
    ],
)
def test_a_wrong_suite_ends_in_one_message_before_training(run, cache, old, new, message):
    assert message in refused(run(SUITE.replace(old, new)), cache)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--methods", "duk"], "Did you mean 'duq'?"),
        (["--force", "sofmax"], "Did you mean 'softmax'?"),
        (["--device", "gpu"], "Unknown device"),
        (["--device", "cuda:63"], "finds no device"),
        (["--plugin", "nowhere.py"], "nowhere.py"),
        (["--out", "mine.toml/below"], "Cannot write to the output folder"),
        (["--ood", "mnist"], "Put it in the suite"),
        (["--sbatch", "time=5"], "go with --slurm"),
        (["--slurm", "--sbatch", "array=1-3"], "sets sbatch's --array itself"),
    ],
)
def test_a_wrong_flag_ends_in_one_message_before_training(run, cache, flags, message):
    assert message in refused(run(SUITE, *flags), cache)


def test_an_unwritable_cache_is_named(run, cache):
    cache.write_text("a file is in the way")
    assert "Cannot write to the cache" in refused(run(SUITE), cache)


@pytest.mark.parametrize(
    "damage",
    [
        lambda file: file.write_bytes(file.read_bytes()[:-40]),
        lambda file: file.write_bytes(b""),
        lambda file: np.savez(file, pixels=np.zeros(3)),
        lambda file: np.savez(file, images=np.zeros((3, 8, 8)), labels=np.arange(3)),
        lambda file: np.savez(file, images=np.zeros((3, 8, 8), "u1"), labels=np.arange(2)),
        lambda file: np.savez(file, images=np.array([print]), labels=np.arange(1)),
    ],
)
def test_a_damaged_data_file_is_an_error_even_where_missing_data_is_not(
    run, cache, tmp_path, damage
):
    file = tmp_path / "mnist-test.npz"
    np.savez(file, images=np.zeros((3, 8, 8), "u1"), labels=np.arange(3))
    damage(file)
    assert str(file) in refused(run(f"skip_missing_data = true\n{SUITE}ood = ['mnist']"), cache)


def test_a_suite_as_people_type_it_plans_the_same_jobs(run):
    typed = "\ufeff" + SUITE.replace("\n", "\r\n").replace('["softmax"]', '"Softmax"')
    typed = typed.replace("epochs", "Epochs").replace('"digits"', '"Digits"').replace("mlp", "MLP")
    assert run(typed, "--dry-run").stdout == run(SUITE, "--dry-run").stdout != ""


def test_a_run_skips_missing_data_spares_other_files_and_is_then_cached(run, cache, tmp_path):
    suite = f"skip_missing_data = true\n{SUITE}[benchmarks.fashion]\ntrain = 'fashion-mnist'"
    out = tmp_path / "reports" / "mine"
    listed = run(suite, "--dry-run").stdout
    assert "to run  digits: train classifier, seed 0" in listed
    assert f"2 jobs, 0 cached. The cache is {cache}" in listed
    assert not out.exists()
    (out / "figures").mkdir(parents=True)
    (out / "figures" / "my sketch.png").write_text("mine")

    result = run(suite)
    assert result.exit_code == 0
    for text in (result.stdout, (out / "report.md").read_text(), (out / "report.html").read_text()):
        assert "fashion-mnist-train.npz" in text.replace("\\", "")
    record = json.loads((out / "run.json").read_text())
    assert record["provenance"][0]["command"] == "uqbench run mine.toml"
    assert record["provenance"][0]["suite"]["benchmarks"]["digits"]["hold_out"] == ["7", "8", "9"]

    drawn = {file: file.stat().st_mtime_ns for file in (out / "figures").iterdir()}
    assert "train" not in run(suite).stderr
    assert {file: file.stat().st_mtime_ns for file in (out / "figures").iterdir()} == drawn
    assert (out / "figures" / "my sketch.png").read_text() == "mine"
    assert "2 jobs, 2 cached" in run(suite, "--dry-run").stdout


def test_a_failure_gives_exit_status_one_and_a_report_that_names_it(run, write, tmp_path):
    plugin = write("broken.py", "import no_such_package")
    result = run(SUITE.replace('"softmax"', '"broken"'), "--plugin", str(plugin))
    assert result.exit_code == 1
    assert "no_such_package" in (tmp_path / "reports/mine/report.md").read_text().replace("\\", "")


def test_list_shows_options_costs_and_papers():
    shown = CliRunner().invoke(app, ["list"]).stdout
    for text in ("ensemble (5 networks)", "members=5", "arXiv:2003.02037", "two-moons", "quick"):
        assert text in shown


def test_help_does_not_import_torch():
    command = [sys.executable, "-X", "importtime", "-m", "uqbench", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "Compare uncertainty methods" in done.stdout
    assert "typer" in done.stderr and "torch" not in done.stderr
