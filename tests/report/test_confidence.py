import numpy as np
import pytest
from uqbench.benchmarks.speed.report_scale import synthetic_run

from uqbench.questions.novelty.confidence import confident_shares
from uqbench.report.view import View


@pytest.mark.parametrize(
    ("inside", "expected"), [(0.9, {0: 0.25}), (0.8, {0: 0.75})], ids=["probability", "kernel"]
)
def test_confident_is_over_halfway_from_the_least_possible_confidence(inside, expected):
    run = synthetic_run({"a": 1}, [0], 4, {"noise": 4})
    run.record.benchmarks["toy"].classes = ["one", "other"]
    run.losses["probability"] = 0.9
    run.samples["confidence"] = [inside] * 4 + [0.5, 0.6, 0.75, 0.76]
    assert confident_shares(View(run, "toy"), "a", "noise") == expected
    run.samples["confidence"] = np.nan
    assert confident_shares(View(run, "toy"), "a", "noise") == {}
