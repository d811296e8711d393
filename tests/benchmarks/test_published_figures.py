"""Other people's weights must give the figures that those people published."""

import os
from pathlib import Path

import pytest

import uqbench

TOLERANCES = {"accuracy": 1e-9, "auroc": 0.003, "fpr95_openood": 0.02}


@pytest.mark.slow
def test_the_mnist_network_gives_its_authors_log(real_data, tmp_path):
    weights = Path(os.environ.get("UQBENCH_TEST_MODELS", tmp_path)) / "convnet-mnist.safetensors"
    if not weights.exists():
        pytest.skip("needs convnet-mnist.safetensors in UQBENCH_TEST_MODELS")
    real_data("mnist-train", "mnist-test", "cifar10-test", "fashion-mnist-test", "notmnist-test")
    run = uqbench.run("published-mnist", checkpoint=weights, out=tmp_path)
    ours = run.results.set_index(["ood", "metric"])["value"]
    assert ours["", "error_auroc"] == pytest.approx(0.9845, abs=0.001)
    references = run.record.benchmarks["mnist"].references
    assert len(references) == 9
    for each in references:
        assert abs(ours[each.ood, each.metric] - each.value) <= TOLERANCES[each.metric], each
