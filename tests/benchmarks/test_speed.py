"""The speed benchmark compares like with like, and runs."""

import os
import re
import subprocess
import sys
from unittest import mock

import pytest
import torch
import typer
from uqbench.benchmarks.speed import __main__ as speed
from uqbench.benchmarks.speed import textbook, whole_runs, workloads
from uqbench.benchmarks.speed.comparisons import ON_GPU
from uqbench.benchmarks.speed.timing import Comparison, Measurement, Side

from uqbench.fast import fast_path, path
from uqbench.training.loop import Trainer


@pytest.mark.parametrize(
    "network", ["paper-cnn", pytest.param("paper-resnet18", marks=pytest.mark.slow)]
)
def test_uqbench_takes_exactly_the_textbooks_duq_steps(network, monkeypatch):
    # At the authors' 0.1 an untrained network's kernels and gradients are all but 0.
    monkeypatch.setattr(textbook, "LENGTH_SCALE", 1.0)
    torch.manual_seed(0)
    train = workloads.split(network, 12)
    ours, plain = workloads.model("duq", network, train).double(), textbook.DUQ(network).double()
    plain.backbone.load_state_dict(ours.backbone.layers.state_dict())
    with torch.no_grad():
        plain.weights.copy_(ours.weights.transpose(0, 1))
        plain.sums.copy_(ours.centroids.T * ours.counts)
    trainer = Trainer(ours, train, workloads.recipe(network, 4), seed=0)
    batches = [(x.double(), y) for x, y in (trainer.batches[step] for step in range(2))]
    monkeypatch.setattr(type(trainer.batches), "__getitem__", lambda _, step: batches[step])
    optimizer = textbook.optimizer(plain, network)

    for inputs, labels in batches:
        plain.step(optimizer, inputs.contiguous(), labels)
        with fast_path(ours):
            trainer.step()

    actual = {
        "state": ours.backbone.layers.state_dict(),
        "gradients": [parameter.grad for parameter in ours.backbone.parameters()],
        "head": [ours.weights.transpose(0, 1), ours.centroids.T, ours.counts],
    }
    expected = {
        "state": plain.backbone.state_dict(),
        "gradients": [parameter.grad for parameter in plain.backbone.parameters()],
        "head": [plain.weights, plain.sums / plain.counts, plain.counts],
    }
    assert expected["gradients"][0].abs().max() > 1e-4
    torch.testing.assert_close(actual, expected, rtol=0, atol=1e-10)


def test_the_median_ratio_is_judged_in_the_right_direction():
    def verdict(ratios, target, speed_up):
        side = Side("side", print, target)
        comparison = Comparison("title", [side, side], rounds=3, speed_up=speed_up)
        rows = [Measurement(side, [1.0, 2.0, 9.0], values, 5_000_000) for values in ([1], ratios)]
        return speed.lines(comparison, rows)[-1]

    assert verdict([1.0, 1.9, 5.0], 2, speed_up=True) == (
        "| side | 2.00 s | 1.00 to 9.00 | 1.90× faster | 1.00 to 5.00 | ≥ 2×: **missed** | 5 MB |"
    )
    assert "≥ 2×: met" in verdict([2.1], 2, speed_up=True)
    assert "≤ 2×: met" in verdict([1.9], 2, speed_up=False)
    assert "≤ 2×: **missed**" in verdict([2.1], 2, speed_up=False)


def run_speed(*arguments):
    command = [sys.executable, "-m", "uqbench.benchmarks.speed", *arguments]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.mark.parametrize(
    "rows",
    [
        pytest.param(["cnn-step", "softmax-epoch", "recipes", "inference"], marks=pytest.mark.slow),
        pytest.param(["pytorch-ood", "imagenet-scale", "frozen-duq"], marks=pytest.mark.slow),
        pytest.param(["rounds-margin", "select-badge"], marks=pytest.mark.slow),
        pytest.param(list(ON_GPU), marks=pytest.mark.slow),
    ],
    ids=" ".join,
)
def test_the_smoke_run_prints_a_ratio_for_each_rival(rows):
    result = run_speed("--smoke", *rows)
    assert result.returncode == 0, result.stderr
    rivals = sum(len(speed.ROWS[row](speed.SMOKE).sides) - 1 for row in rows)
    assert len(re.findall(r"\d× (faster|the time)", result.stdout)) == rivals


def test_an_unknown_row_is_refused_with_the_choices():
    with pytest.raises(typer.BadParameter, match=r"no row 'cnn'.*cnn-step"):
        speed.main(["cnn"])


@pytest.mark.slow(seconds=90)
def test_a_whole_run_counts_only_if_every_method_ran():
    one_pass, everything = whole_runs.post_hoc_methods()
    assert {"softmax", "mahalanobis"} <= set(one_pass) <= set(everything) - {"duq", "ensemble"}
    with mock.patch.dict(os.environ), mock.patch.object(sys, "argv", []):
        whole_runs.run(["softmax"], images=600, epochs=1)()
        with pytest.raises(RuntimeError, match="no-such-method"):
            whole_runs.run(["no-such-method"], images=600, epochs=1)()


@pytest.mark.parametrize("trick", workloads.LAYERS)
def test_a_layers_trick_can_be_switched_off(trick):
    def own_layers():
        train = workloads.split("paper-cnn", 4)
        model, (inputs, _) = workloads.model("softmax", "paper-cnn", train), next(train.batches())
        with fast_path(model):
            node, count = model.backbone.layers[:4](inputs.requires_grad_()).grad_fn, 0
        while node.next_functions:
            count += isinstance(node, torch.autograd.function.BackwardCFunction)
            node = node.next_functions[0][0]
        return count

    assert own_layers() == 4
    with mock.patch.dict(path.FOR_INPUT_GRADIENTS):
        workloads._switch_off(trick)
        assert own_layers() == 3
