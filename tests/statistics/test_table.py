"""Every metric of the table against the jackknife, and against simulations with a known truth.

`pytest -m slow -s tests/statistics/test_table.py` prints the figures of docs/metrics.md.
"""

from collections import defaultdict

import numpy as np
import pandas as pd
import pytest
from scipy.special import entr, expit, xlogy
from uqbench.benchmarks.speed.report_scale import synthetic_run

from uqbench.experiment.references import Reference
from uqbench.jobs.references import check_figures
from uqbench.questions import METRICS
from uqbench.report import publish
from uqbench.statistics.intervals import Measurement, Sampling, interval
from uqbench.statistics.metric import PARTS, Metric


def drawn(random, count, overconfidence=1.5):
    """The ID and OoD sets of a classifier of two classes."""
    margin = np.abs(random.normal(1.5, 1.5, count))
    correct = random.random(count) < expit(margin)
    probability = expit(overconfidence * margin)
    truth = np.where(correct, probability, 1 - probability)
    inside = {"uncertainty": -margin, "correct": correct, "probability": probability}
    inside |= {"nll": -np.log(truth), "brier": 2 * (1 - truth) ** 2}
    inside["label"] = np.digitize(margin, [0.3, 1.5])  # a rare class is the hardest
    outside = {"uncertainty": random.normal(0, 1, count * 3 // 4)}
    for columns in (inside, outside):
        scores = columns["uncertainty"]
        columns |= {part: scores + random.normal(0, 1, len(scores)) for part in PARTS}
    share = random.binomial(10, expit(margin)) / 10  # of ten votes, for the predicted class
    inside |= {"votes": (entr(share) + entr(1 - share)).round(12), "ambiguity": inside["aleatoric"]}
    inside["soft_nll"] = -xlogy(share, probability) - xlogy(1 - share, 1 - probability)
    inside |= {"covered": truth >= 0.3, "set_size": 1.0 + (probability <= 0.7)}
    return {"id": inside, "ood": outside}


# The jackknife does not hold for a quantile, so test_intervals.py simulates the thresholds.
@pytest.mark.parametrize("name", [name for name in METRICS if not name.startswith("fpr")])
@pytest.mark.parametrize("decimals", [0, 9], ids=["ties", "distinct"])
def test_an_influence_is_what_leaving_the_input_out_changes(name, decimals):
    metric, sets = METRICS[name], drawn(np.random.default_rng(0), 300, overconfidence=3)
    for columns in sets.values():
        columns["uncertainty"] = columns["uncertainty"].round(decimals)
    influences = metric.influence(*metric.arguments(sets))
    for role, found in zip(metric.needs, influences, strict=True):
        count, left_out = len(found), []
        for position in range(count):
            rest = {key: np.delete(values, position) for key, values in sets[role].items()}
            left_out.append(metric.value(*metric.arguments(sets | {role: rest})))
        expected = (count - 1) * (np.mean(left_out) - left_out)
        error = found - found.mean() - expected
        assert np.median(np.abs(error)) < 0.1 * expected.std()
        assert found.std() == pytest.approx(expected.std(), rel=0.15)


@pytest.mark.parametrize("needs", ["id", "ood"])
def test_one_declaration_takes_a_metric_to_the_results_and_intervals(needs, monkeypatch, tmp_path):
    metric = Metric(
        "spread", "Spread", "lower", {needs: ["uncertainty"]},
        lambda scores: np.square(scores).mean(), lambda scores: [np.square(scores)], (0, np.inf),
    )  # fmt: skip
    monkeypatch.setitem(METRICS, metric.name, metric)
    monkeypatch.setattr("uqbench.report.figures.draw", lambda view: [])
    run = synthetic_run({"a": 1, "b": 3}, [0], 400)
    publish(run, tmp_path)
    scores = run.samples.query(f"method == 'a' and is_ood == {needs == 'ood'}")["uncertainty"] ** 2
    results, intervals, comparisons = (
        pd.read_csv(tmp_path / f"{name}.csv").query("method == 'a' and metric == 'spread'")
        for name in ("results", "intervals", "comparisons")
    )
    assert results["value"].item() == pytest.approx(scores.mean())
    low, high = intervals["low"].item(), intervals["high"].item()
    assert high - low == pytest.approx(2 * 1.96 * scores.sem(), rel=0.02)
    a, b = run.results.query("metric == 'spread'")["value"]
    assert comparisons["difference"].item() == pytest.approx(a - b)
    check_figures(Reference(source="x", spread={"noise": {"a": 7}} if needs == "ood" else {"a": 7}))


def interval_on(sets, metric):
    arguments = metric.arguments(sets)
    parts = metric.influence(*arguments)
    positions = np.arange(sum(map(len, parts)))
    sampling = Sampling(np.split(positions, [len(sets["id"]["correct"])])[: len(parts)], positions)
    measured = Measurement({0: metric.value(*arguments)}, np.concatenate(parts))
    return interval(measured, sampling, metric.range)


@pytest.fixture(scope="module")
def coverage():
    """By metric and number of ID inputs: the share of intervals that hold the truth."""
    random = np.random.default_rng(0)
    endless, start = drawn(random, 2_000_000), random.bit_generator.state
    truth = {name: metric.value(*metric.arguments(endless)) for name, metric in METRICS.items()}
    covered = defaultdict(list)
    for count in (200, 2000):
        random.bit_generator.state = start
        for run in range(4000):
            sets = drawn(random, count)
            # ECE's coverage is too near its bound to tell from 1,000 test sets.
            for name in METRICS if run < 1000 else ["ece"]:
                low, high = interval_on(sets, METRICS[name])
                covered[name, count].append(low <= truth[name] <= high)
    return {key: np.mean(each) for key, each in covered.items()}


@pytest.mark.slow
@pytest.mark.parametrize("name", METRICS)
def test_intervals_cover_the_value_on_endless_test_sets(coverage, name):
    small, large = coverage[name, 200], coverage[name, 2000]
    print(f"\n{name}: {small:.1%} with 200 ID inputs, {large:.1%} with 2,000")
    assert large >= 0.92
    assert small >= (0.8 if name == "ece" else 0.9)  # ECE is biased upward on small sets


@pytest.mark.slow(seconds=30)
def test_the_interval_of_ece_starts_near_zero_for_a_calibrated_classifier_alone():
    random = np.random.default_rng(0)
    calibrated, overconfident = (
        [interval_on(drawn(random, 2000, factor), METRICS["ece"])[0] for _ in range(200)]
        for factor in (1, 1.5)
    )
    assert np.quantile(calibrated, 0.95) < 0.02 < np.quantile(overconfident, 0.05)
