"""The suites that reproduce DUQ's results: what they plan, and a few steps of each."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.model_selection import ParameterGrid
from typer.testing import CliRunner
from uqbench.methods.mahalanobis import LEAST_RIDGE

from uqbench import DataUnavailable, load_run
from uqbench.cli import app
from uqbench.experiment.experiment import Experiment
from uqbench.experiment.schema import built_in_suites, read_suite
from uqbench.jobs.plan import Plan
from uqbench.runs.folder import read_record

PUBLISHED = Path(__file__).parents[2] / "reports/published"
GREY, COLOUR = (28, 28), (32, 32, 3)
FILES = {
    "fashion-mnist-train": (30, GREY), "fashion-mnist-test": (10, GREY), "mnist-test": (10, GREY),
    "notmnist-test": (10, GREY), "cifar10-train": (20, COLOUR), "cifar10-test": (10, COLOUR),
    "svhn-test": (10, COLOUR), "cifar100-test": (10, COLOUR),
}  # fmt: skip


@pytest.fixture
def tiny_data(tmp_path, monkeypatch):
    """Noise in the shapes of the real data sets."""
    random = np.random.default_rng(0)
    for stem, (count, shape) in FILES.items():
        images = random.integers(256, size=(count, *shape), dtype=np.uint8)
        np.savez(tmp_path / f"{stem}.npz", images=images, labels=np.arange(count) % 10)
    monkeypatch.setenv("UQBENCH_DATA", str(tmp_path))


def planned(name, **choices):
    suite = read_suite(built_in_suites()[name])
    if grids := suite.benchmarks.get("fashion-grids"):
        grids.validation_size = 10
    plan = Plan(Experiment(name, suite, Path(), **choices), torch.device("cpu"), None)
    assert plan.problems == []
    return plan.benchmarks


def recipe(benchmark, label):
    return benchmark.by_label[label].full_recipe(benchmark.source.recipe)


@pytest.mark.parametrize("suite", ["moons", "paper-fashion"])
def test_a_suite_still_trains_what_its_published_report_shows(tiny_data, suite):
    """A changed default would otherwise leave the report showing another experiment."""
    benchmarks = planned(suite)
    for name, published in read_record(PUBLISHED / suite).benchmarks.items():
        assert list(benchmarks[name].by_label) == list(published.methods)
        for label, method in published.methods.items():
            options = benchmarks[name].by_label[label].options
            # With 60,000 inputs no covariance is shrunk, so the default ridge is the least.
            options = options | {"ridge": options.get("ridge") or LEAST_RIDGE}
            method.options.pop("largest_centroid", None)  # of no effect beside a `centroid_size`
            assert options.items() >= method.options.items()
            today = recipe(benchmarks[name], label).model_dump(mode="json")
            assert today.items() >= (published.recipe | method.recipe).items()


@pytest.mark.parametrize("suite", ["paper-fashion", "paper-cifar10", "cifar10-small"])
def test_the_ablation_differs_from_duq_only_in_the_penalty(tiny_data, suite):
    (benchmark,) = planned(suite).values()
    duq, plain = benchmark.by_label["duq"].options, benchmark.by_label["duq-plain"].options
    assert plain == duq | {"penalty_weight": 0} != duq
    assert recipe(benchmark, "duq-plain") == recipe(benchmark, "duq")


@pytest.mark.parametrize(("suite", "width"), [("cifar10-small", 128), ("cifar10-resnet20", 64)])
def test_smaller_networks_have_the_authors_options_but_for_their_width(tiny_data, suite, width):
    authors = planned("paper-cifar10")["cifar10"].by_label["duq"].options
    narrow = {"centroid_size": width, "weight_deviation": round((2 / (10 * width)) ** 0.5, 4)}
    (benchmark,) = planned(suite, methods=["duq-authors"]).values()
    assert benchmark.by_label["duq-authors"].options == authors | narrow


@pytest.mark.parametrize("suite", ["paper-fashion", "paper-cifar10"])
def test_a_reproduction_without_its_data_stops_instead_of_skipping(suite):
    with pytest.raises(DataUnavailable):
        planned(suite)


def test_paper_is_the_three_suites_at_five_seeds_and_shares_their_jobs(tiny_data):
    paper = planned("paper")
    assert {each.seeds for each in paper.values()} == {5}
    for suite in ("moons", "paper-fashion", "paper-cifar10"):
        for name, benchmark in planned(suite).items():
            keys = {row.scoring.key for row in paper[name].method_jobs}
            assert {row.scoring.key for row in benchmark.method_jobs} <= keys
            assert paper[name].references == benchmark.references


def test_the_grids_vary_only_sigma_and_lambda_of_the_fashion_recipe(tiny_data):
    paper = planned("paper")
    fashion, grids = paper["fashion"], paper["fashion-grids"]
    sigma, weight = grids.by_label["duq-sigma"], grids.by_label["duq-lambda"]
    assert sigma.options == fashion.by_label["duq-plain"].options
    assert weight.options == fashion.by_label["duq"].options
    assert recipe(grids, "duq-sigma") == recipe(grids, "duq-lambda") == recipe(fashion, "duq")
    assert grids.source.prepared.kind == fashion.source.prepared.kind
    assert [*sigma.grid, *weight.grid] == ["length_scale", "penalty_weight"]


def test_the_collapse_data_differs_between_classes_in_x_and_from_its_ood_in_y():
    prepared = planned("moons")["collapse"].source.prepared
    test, (above,) = prepared.splits["test"], prepared.ood.values()
    points = test.data.inputs
    assert ((points[:, 0] > 0) == test.labels).all()
    assert above.data.inputs - points == pytest.approx(np.tile([0, 2], (1000, 1)), abs=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["moons", "paper-fashion", "paper-cifar10", "cifar10-small", "paper"]
)
def test_a_few_steps_of_each_suite_score_every_method(tiny_data, bench, name):
    text = built_in_suites()[name].read_text("utf-8").replace("_size = 5000", "_size = 10")
    run = bench(text, seeds=1, max_steps=2)
    assert [each for each in run.record.problems if each.kind != "chance"] == []
    auroc = run.results[run.results["metric"] == "auroc"]
    assert set(zip(auroc["benchmark"], auroc["method"], auroc["ood"], strict=True)) == {
        (key, label, ood)
        for key, benchmark in run.record.benchmarks.items()
        for label in benchmark.methods
        for ood in benchmark.ood
    }
    assert run.curves["epoch"].max() <= 2
    methods = [each for x in run.record.benchmarks.values() for each in x.methods.values()]
    assert len(run.tuning) == sum(len(ParameterGrid(each.grid)) for each in methods if each.grid)


@pytest.mark.slow(seconds=60)
def test_the_moons_report_has_its_figures_and_says_that_it_was_cut_short(tmp_path):
    command = ["run", "moons", "--seeds", "1", "--max-steps", "2", "--out", str(tmp_path)]
    assert CliRunner().invoke(app, command, catch_exceptions=False).exit_code == 0
    page, run = (tmp_path / "report.md").read_text("utf-8"), load_run(tmp_path)
    assert "at most 2 steps" in page and "--max-steps 2" in page
    for figure in ("moons-maps", "moons-training", "collapse-features"):
        assert f"(figures/{figure}.png)" in page
    norms = run.curves[run.curves["quantity"] == "centroid_norm"]
    assert {"rbf", "duq"} <= set(norms["method"])
    assert run.features.groupby(["benchmark", "method"], observed=True).size().tolist() == [500] * 2
    far = run.samples.query("benchmark == 'moons' and method == 'ensemble' and is_ood")
    table = pd.read_csv(tmp_path / "tables/moons-confidence.csv", index_col="method")
    assert table.loc["ensemble", "far-from-moons confident"] == (far["confidence"] > 0.75).mean()
