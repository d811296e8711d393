"""The shared pass gives the model's own outputs, whatever the model does."""

import warnings

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

from uqbench import Model, Outputs, PostHoc
from uqbench.fast import folding
from uqbench.interface.split import Split
from uqbench.networks.adapters import anatomy_of, as_model
from uqbench.networks.built_in import BUILT_IN
from uqbench.networks.published import CLASSIFIERS
from uqbench.training.inference import evaluating, predict_split
from uqbench.training.passes import QuickPass


class Network(Model):
    def __init__(self, middle):
        super().__init__()
        self.convolution, self.norm = nn.Conv2d(3, 3, 3, padding=1), nn.BatchNorm2d(3)
        self.head, self.middle = nn.Linear(3, 2), middle

    def forward(self, inputs):
        features = self.middle(self, inputs).mean(dim=(2, 3))
        return Outputs(features, self.head(features))


def usual(self, x):
    return self.norm(self.convolution(x)).relu()


def read_twice(self, x):
    return self.norm(made := self.convolution(x)).relu() + made


def residual_read_later(self, x):
    return (self.convolution(x) + x).relu() * x


def input_changed_before_the_result_is_read(self, x):
    made = self.convolution(x)
    x.mul_(2)
    return functional.relu(self.norm(made), inplace=True) + x


def odd_sides(self, x):
    return nn.MaxPool2d(2)(usual(self, x)[:, :, :7, :5])


def filled_in(self, x):
    out = torch.zeros(len(x), 3, 8, 8)
    out[:, :2], out[:, 2:] = usual(self, x).split(2, dim=1)
    return out


def branching(self, x):
    return usual(self, x) * (2 if x.mean() > 1 else 1)


def through_numpy(self, x):
    return usual(self, x) + torch.from_numpy(x.numpy().clip(min=2) - 2)


def sized_by_the_values(self, x):
    return usual(self, x) + len(x[x > 8])


def writing_to_itself(self, x):
    scratch = self.norm.bias.clone()
    scratch += x.amax().clamp_min(8) - 8
    return usual(self, x) + scratch[:, None, None]


def nested(self, x):
    with warnings.catch_warnings(action="ignore"):
        return torch.nested.as_nested_tensor([*usual(self, x)]).to_padded_tensor(0)


def trained(model):
    torch.manual_seed(0)
    for layer in (each for each in model.modules() if isinstance(each, nn.BatchNorm2d)):
        for values in (layer.weight, layer.bias, layer.running_mean, layer.running_var):
            values.data.uniform_(0.5, 1.5)
    return model.eval()


def passed(model, side=8, count=None):
    """Only the fourth batch is far out, so no trial can see what the model does there."""
    batches = [*torch.randn(5, 4, 3, side, side), torch.randn(3, 3, side, side)]
    batches[3] += 9
    quick, folded = QuickPass(model, count), []
    with evaluating():
        for batch in batches:
            actual, expected = quick(batch.clone), model(batch.clone())
            folded.append(quick.folds)
            for ours, own in (actual.features, expected.features), (actual.logits, expected.logits):
                assert (ours - own).abs().max() <= 1e-5 * own.abs().max()
    return folded


@pytest.mark.parametrize(
    "middle",
    [
        usual,
        read_twice,
        residual_read_later,
        input_changed_before_the_result_is_read,
        odd_sides,
        filled_in,
    ],
)
def test_a_fixed_course_is_folded_from_the_second_batch_on(middle):
    assert passed(trained(Network(middle))) == [False] + [True] * 5


@pytest.mark.parametrize(
    "middle", [branching, through_numpy, sized_by_the_values, writing_to_itself, nested]
)
def test_a_course_that_depends_on_the_values_is_left_to_the_model(middle):
    assert not passed(trained(Network(middle)))[-1]


def test_a_rewrite_that_disagrees_is_dropped(monkeypatch):
    monkeypatch.setattr(folding, "RELU", {*folding.RELU, torch.Tensor.tanh})
    assert not any(passed(trained(Network(lambda self, x: self.convolution(x).tanh()))))


def test_a_small_set_is_not_worth_it():
    assert not any(passed(trained(Network(usual)), count=23))


class Viewing(nn.Module):
    def forward(self, inputs):
        return inputs.view(len(inputs), -1)


@pytest.mark.parametrize("name", ["resnet20", "small-cnn", "view"])
def test_whole_networks_are_folded(name):
    network = {
        "resnet20": lambda: CLASSIFIERS[name](3, 4),
        "small-cnn": lambda: nn.Sequential(BUILT_IN[name]((3, 8, 8)), nn.Linear(128, 4)),
        "view": lambda: nn.Sequential(nn.Conv2d(3, 2, 3), Viewing(), nn.Linear(72, 4)),
    }[name]()
    model = as_model(network, anatomy_of(trained(network), torch.randn(2, 3, 8, 8)))
    assert passed(model)[-1]


@pytest.mark.parametrize(("reads_from", "largest"), [(9999, 1024), (1030, 64)])
def test_a_method_gets_large_batches_unless_it_reads_the_inputs(reads_from, largest):
    class Positions(Split):
        def take(self, indices):
            sizes.append(len(indices))
            return indices, indices

    class Reading(PostHoc):
        name = "reading"

        def predict(self, query):
            if (rows := query.outputs().features[:, 0]).max() >= reads_from:
                assert query.inputs.equal(rows.long())
            else:
                sizes.append(len(rows) if reads_from == 9999 else 0)
            return super().predict(query)

        def uncertainty(self, outputs):
            return outputs.features[:, 0]

    sizes, method = [], Reading()
    method.models, outputs = [], Outputs(torch.arange(1500.0)[:, None], torch.zeros(1500, 2))
    split = Positions(np.zeros(1500), (3, 32, 32), torch.device("cpu"))
    found = predict_split(method, split, lambda member: outputs, 2)
    assert found.uncertainty.tolist() == [*range(1500)] and max(sizes) == largest
