"""Near duplicates among a caller's own sets, in each form that those can have."""

import numpy as np
import pytest
import torch
from torch import nn

import uqbench
from uqbench import BadInput, Outputs


def shots(count, seed, frames=1):
    """Smooth images whose class is their brightest channel, each in frames with a little noise."""
    random = torch.Generator().manual_seed(seed)
    images = nn.functional.interpolate(torch.randn(count, 3, 4, 4, generator=random), 16)
    images = images.repeat_interleave(frames, dim=0)
    images += 0.05 * torch.randn(images.shape, generator=random)
    return images, images.mean(dim=(2, 3)).argmax(dim=1)


@pytest.fixture(params=["images", "rows", "outputs"])
def form(request):
    """The arguments for such sets."""
    head = nn.Linear(48, 3).requires_grad_(False)
    head.weight.copy_(torch.eye(3).repeat_interleave(16, dim=1))
    head.bias.zero_()
    features = nn.Sequential(nn.AvgPool2d(4), nn.Flatten())

    def given(images, labels):
        rows = features(images)
        forms = {"images": (images, labels), "rows": (rows, labels)}
        return forms.get(request.param, Outputs(rows, head(rows), labels))

    models = {"images": nn.Sequential(features, head), "rows": nn.Sequential(head)}
    own = {"model": models[request.param]} if request.param in models else {"head": head}
    return given, own


def test_a_threshold_does_not_rest_on_leaked_inputs(form):
    given, own = form
    (images, labels), fresh = shots(200, 0, 2), shots(100, 1)
    train, twins = given(images[::2], labels[::2]), (images[1::2], labels[1::2])
    mixed = given(*(torch.cat(pair) for pair in zip(twins, fresh, strict=True)))
    options = {"train": train, "options": {"neighbours": 1}, **own}
    clean = uqbench.fit("knn", validation=given(*fresh), **options).threshold
    assert uqbench.fit("knn", validation=mixed, **options).threshold == pytest.approx(clean, 0.02)
    with pytest.raises(BadInput, match="validation split are nearly the same"):
        uqbench.fit("knn", validation=given(*twins), **options)
    leaky = uqbench.fit("knn", validation=given(*twins), independent=True, **options)
    assert leaky.threshold < clean / 2


def test_bursts_count_once_in_intervals(form):
    given, own = form
    widths = []
    for frames in (1, 8):
        test, ood = given(*shots(60, 0, frames)), {"other": given(*shots(60, 1, frames))}
        run = uqbench.compare(**own, test=test, ood=ood, methods="energy")
        row = run.intervals.query("metric == 'auroc'").iloc[0]
        widths.append(row["high"] - row["low"])
    assert widths[1] == pytest.approx(widths[0], rel=0.1)


def test_votes_stay_with_their_inputs_when_some_are_left_out(form):
    given, own = form
    train, (images, labels) = shots(100, 0), shots(60, 1)
    test = torch.cat([train[0][:20], images]), torch.cat([train[1][:20], labels])
    run = uqbench.compare(
        **own, train=given(*train), test=given(*test), ood={"other": given(*shots(20, 2))},
        soft_labels=np.eye(3)[test[1]], methods="softmax",
    )  # fmt: skip
    assert run.inputs.query("not is_ood")["id"].tolist() == [*map(str, range(20, 80))]
    values = run.results.set_index("metric")["value"]
    assert values["soft_nll"] == pytest.approx(values["nll"])


def test_equal_probabilities_are_no_leak_unless_the_set_is_a_copy():
    def outputs(seed):
        chances = np.random.default_rng(seed).beta(0.3, 0.3, 400).round(3)
        return Outputs(None, np.c_[1 - chances, chances], chances.round())

    sets = {"validation": outputs(0), "ood": {"other": outputs(2)}, "methods": "softmax"}
    assert len(uqbench.compare(test=outputs(1), **sets).inputs) == 800
    with pytest.raises(BadInput, match="400 of 400 inputs in the test split"):
        uqbench.compare(test=outputs(0), **sets)
