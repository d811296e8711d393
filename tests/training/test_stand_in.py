"""Every method, and the engine, on the stand-in for a GPU."""

import numpy as np
import pytest
import torch
from torch import nn
from uqbench.benchmarks.speed import dispatches, workloads

from uqbench import Backbone, Batch, Classifier, Outputs
from uqbench.fast import fast_path
from uqbench.inputs.stored_split import StoredSplit
from uqbench.interface.model import HeldOnHost
from uqbench.jobs.checks import Checker, Subject
from uqbench.jobs.fitted import Fitted
from uqbench.plugins.registry import load_registry
from uqbench.training.inference import forward, predict_inputs
from uqbench.training.loop import Trainer
from uqbench.training.recipe import Recipe
from uqbench.training.stand_in import CPU, STAND_IN, OnTwoDevices, stand_in


@pytest.fixture(scope="module")
def checker(tmp_path_factory):
    return Checker(tmp_path_factory.mktemp("stand-in"))


@pytest.mark.parametrize(
    "mix",
    [
        lambda x: x + torch.ones(3),
        lambda x: torch.cat([x, torch.ones(3)]),
        lambda x: torch.ones(3).add_(x),
        lambda x: torch.ones(3)[x.long()],
        lambda x: nn.Linear(3, 1)(x),
    ],
)
def test_it_refuses_what_a_gpu_refuses(mix):
    with stand_in(), pytest.raises(OnTwoDevices):
        mix(torch.ones(3, device=STAND_IN))


def test_it_counts_waits_and_copies():
    with stand_in() as counts:
        values = torch.arange(3.0).to(STAND_IN, non_blocking=True) * torch.tensor(2.0)
        assert (counts.copies, counts.waits) == (1, [])
        assert (values.sum().item(), values.tolist(), len(values[values > 0])) == (6, [0, 2, 4], 2)
        assert (counts.copies, len(counts.waits)) == (2, 3)


@pytest.mark.parametrize("label", load_registry().methods)
def test_a_method_scores_as_on_the_cpu_and_waits_only_for_its_answer(checker, label, tmp_path):
    subject = Subject(checker, label)
    with stand_in() as counts:
        source = subject.briefly(STAND_IN)
        fitted, test = Fitted(source, subject.configured, 0), subject.sets[0]
        fitted.predict(test)
        counts.reset()
        answer, _ = fitted.predict(test)  # in one batch
        scoring = len(counts.waits), counts.draws
        fitted.method.save(tmp_path / "method")
        trainer = source.trainer(subject.configured.trained, 0, 0)
        trainer.start()
        with fast_path(trainer.model):
            trainer.step()
            counts.reset()
            trainer.step()
    # GPyTorch checks its Cholesky factors on the host.
    assert 1 <= scoring[0] <= (9 if label == "due" else 1) and (scoring[1], counts.waits) == (0, [])
    loaded = fitted.method.load(tmp_path / "method")
    expected = predict_inputs(loaded, subject.inside).uncertainty
    torch.testing.assert_close(answer.uncertainty[:16], expected, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize(
    ("method", "most"), [("duq", 460), ("spherical-duq", 450), ("sngp", 240), ("due", 490)]
)
def test_a_step_on_a_resnet_never_waits_and_gains_no_operators(method, most):
    counts = dispatches.of_a_step(method)
    assert counts.waits == [] and 100 < dispatches.without_views(counts) <= most


def test_a_recipe_that_saves_time_on_a_cpu_takes_no_more_operators():
    steps = (dispatches.of_a_step("duq", **options) for options in (dispatches.CHEAP, {}))
    cheap, exact = map(dispatches.without_views, steps)
    assert cheap < exact


@pytest.mark.parametrize("method", ["duq", "spherical-duq"])
def test_without_batch_norm_a_penalised_share_has_the_cpus_gradients(method):
    def gradients(device):
        torch.manual_seed(0)
        backbone = Backbone(nn.Sequential(nn.Linear(5, 8), nn.Tanh()), 8)
        options = {"penalty_share": 0.25, "penalty_weight": 5.0, "length_scale": 0.5}
        model = load_registry().method(method)(**options).build(backbone, 3).to(device)
        inputs, labels = torch.randn(64, 5).to(device), (torch.arange(64) % 3).to(device)
        model.loss(Batch(inputs, labels, 0)).backward()
        return [each.grad.cpu() for each in model.parameters()]

    with stand_in():
        actual = gradients(STAND_IN)
    torch.testing.assert_close(actual, gradients(CPU))


def test_a_list_counts_once_only_if_a_gpu_could_take_it_in_one_kernel():
    with stand_in() as counts:
        values = [torch.ones(3, device=STAND_IN) for _ in range(4)]
        torch._foreach_mul(values, values)
        torch._foreach_div(values, [each[0] for each in values])
    assert (counts.operators["_foreach_mul"], counts.operators["_foreach_div"]) == (1, 4)


@pytest.mark.parametrize(
    ("network", "options"), [("paper-resnet18", {}), ("paper-cnn", {"penalty_every": 2})]
)
def test_the_authors_step_never_waits(network, options):
    with stand_in() as counts:
        train = workloads.split(network, 6, STAND_IN)
        model = workloads.model("duq", network, train, **options)
        trainer = Trainer(model, train, workloads.recipe(network, 2), seed=0)
        counts.reset()
        with fast_path(model):
            trainer.step()
            trainer.step()
    assert counts.waits == [] and counts.operators["convolution_backward"]


def test_mapped_images_are_read_ahead_and_sent_without_a_wait(tmp_path):
    images, labels = workloads.images("paper-cnn", 48)
    images.tofile(tmp_path / "images")
    mapped = np.memmap(tmp_path / "images", "u1", "r", shape=images.shape)
    preprocessing = workloads.preprocessing("paper-cnn")
    recipe = Recipe(batch_size=8, crop_padding=2, flip=True, smallest_crop=0.5)

    def trained(array, device):
        torch.manual_seed(0)
        model = Classifier(Backbone(nn.Flatten(), 28 * 28), 10)
        train = StoredSplit(array, np.arange(48), labels, preprocessing, device)
        trainer = Trainer(model, train, recipe, seed=0)
        trainer.step()
        return trainer

    expected = trained(images, CPU)
    expected.step()
    with stand_in() as counts:
        actual = trained(mapped, STAND_IN)
        actual.train._ahead[1].result()
        actual.train._read = lambda rows, read=actual.train._read: torch.zeros_like(read(rows))
        counts.reset()
        actual.step()
        assert counts.waits == []
        torch.testing.assert_close(actual.model.head.weight.cpu(), expected.model.head.weight)


def test_a_pass_waits_once_for_each_batch():
    with stand_in() as counts:
        train = workloads.split("paper-cnn", 2500, STAND_IN)
        model = Classifier(Backbone(nn.Flatten(), 28 * 28), 10).to(STAND_IN)
        counts.reset()
        outputs = forward(model, train)
        assert len(counts.waits) == 3 and outputs.features.is_cpu


def test_the_fused_optimiser_takes_a_weight_whose_first_gradient_comes_late():
    class Late(Classifier):
        def loss(self, batch):
            return super().loss(batch) + (self.extra.sum() if batch.step else 0)

    def extra(device):
        model = Late(Backbone(nn.Flatten(), 28 * 28), 10)
        model.extra = nn.Parameter(torch.ones(2))
        train = workloads.split("paper-cnn", 24, device)
        Trainer(model, train, Recipe(epochs=1, batch_size=8), seed=0).run()
        return model.extra.detach().cpu()

    with stand_in():
        fused = extra(STAND_IN)
    torch.testing.assert_close(fused, extra(CPU))


def test_training_outputs_go_to_the_device_chunk_by_chunk_or_when_asked_for(monkeypatch):
    monkeypatch.setattr("uqbench.interface.model.CHUNK", 4)
    host = Outputs(torch.arange(20.0).view(10, 2), torch.zeros(10, 3), torch.arange(10))
    with stand_in():
        train = HeldOnHost.of(host, STAND_IN)
        sums = train.collect(lambda chunk: chunk.features.sum(dim=1) + chunk.labels)
        assert sums.tolist() == [5 * row + 1 for row in range(10)]
        assert not {"features", "logits"} & vars(train).keys()
        train.features *= 2
        assert next(train.chunks()).features[1].tolist() == [4, 6]
