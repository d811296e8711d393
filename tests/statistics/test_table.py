"""Every metric of the table against the jackknife, and against simulations with a known truth.

`pytest -m slow -s tests/evaluation/test_table.py` prints the figures of docs/metrics.md.
"""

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


# The jackknife does not hold for a quantile, so test_statistics.py simulates the thresholds.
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


def coverage(name, count, overconfidence=1.5, runs=1000):
    metric, random = METRICS[name], np.random.default_rng(0)
    truth = metric.value(*metric.arguments(drawn(random, 2_000_000, overconfidence)))
    covered = []
    for _ in range(runs):
        arguments = metric.arguments(drawn(random, count, overconfidence))
        parts = metric.influence(*arguments)
        positions = np.arange(sum(map(len, parts)))
        sampling = Sampling(np.split(positions, [count])[: len(parts)], positions)
        measured = Measurement({0: metric.value(*arguments)}, np.concatenate(parts))
        low, high = interval(measured, sampling, metric.range)
        covered.append(low <= truth <= high)
    return np.mean(covered)


@pytest.mark.slow
@pytest.mark.parametrize("name", METRICS)
def test_intervals_cover_the_value_on_endless_test_sets(name):
    runs = 4000 if name == "ece" else 1000  # which is too near the bound to tell from fewer
    small, large = coverage(name, 200, runs=runs), coverage(name, 2000, runs=runs)
    print(f"\n{name}: {small:.1%} with 200 ID inputs, {large:.1%} with 2,000")
    assert large >= 0.92 and (small >= 0.9 or name == "ece")


@pytest.mark.slow
def test_the_interval_of_ece_misses_the_zero_of_a_calibrated_classifier():
    assert coverage("ece", 2000, overconfidence=1, runs=200) < 0.1
