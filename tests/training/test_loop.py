import copy

import numpy as np
import pytest
import torch
from torch import nn
from uqbench.methods.duq import DUQ

from uqbench import Backbone, Classifier
from uqbench.inputs.images.geometry import Geometry
from uqbench.inputs.images.kind import Images
from uqbench.inputs.stored_split import StoredSplit
from uqbench.training import loop as training
from uqbench.training.loop import Diverged, Trainer
from uqbench.training.recipe import Recipe

GREY = Images(geometry=Geometry(height=8, width=8, channels=1), mean=(0.5,), deviation=(0.3,))


def split(count=40):
    images = np.random.default_rng(0).integers(0, 256, (count, 8, 8, 1), dtype=np.uint8)
    return StoredSplit(images, np.arange(count), np.arange(count) % 3, GREY, torch.device("cpu"))


def backbone(dropout=0.3):
    torch.manual_seed(0)
    layers = [nn.Conv2d(1, 2, 3), nn.BatchNorm2d(2), nn.Dropout(dropout), nn.Flatten()]
    return Backbone(nn.Sequential(*layers), 72)


def test_the_loop_is_plain_sgd_with_a_stepped_rate():
    recipe = Recipe(
        epochs=3, batch_size=16, schedule="steps", milestones=[1, 2], learning_rate=0.05
    )
    ours = Classifier(backbone(dropout=0), 3)
    plain = copy.deepcopy(ours)
    trainer = Trainer(ours, split(), recipe, seed=0)
    trainer.run()
    optimizer = torch.optim.SGD(plain.parameters(), 0.05, 0.9, weight_decay=5e-4)
    schedule = torch.optim.lr_scheduler.MultiStepLR(optimizer, [1, 2], 0.2)
    for epoch in range(3):
        for step in (2 * epoch, 2 * epoch + 1):  # the short third batch is dropped
            inputs, labels = trainer.batches[step]
            optimizer.zero_grad()
            nn.functional.cross_entropy(plain(inputs).logits, labels).backward()
            optimizer.step()
        schedule.step()
    torch.testing.assert_close(ours.state_dict(), plain.state_dict())


def test_one_cycle_peaks_a_quarter_in_and_ends_near_zero():
    rates = [Recipe(epochs=4, learning_rate=2).rate(step, 100) for step in range(400)]
    assert np.argmax(rates) in (99, 100)
    assert max(rates) == pytest.approx(2, rel=1e-3)
    assert 0 < rates[0] < 0.02 and 0 < rates[-1] < 0.001


@pytest.mark.parametrize("optimizer", ["sgd", "adamw"])
@pytest.mark.parametrize("stop", [1, 3, 5, 8])
def test_resuming_at_any_step_gives_the_same_bits(tmp_path, monkeypatch, optimizer, stop):
    monkeypatch.setattr(training, "CHECKPOINT_INTERVAL_SECONDS", 0)
    recipe = Recipe(
        epochs=3, batch_size=13, optimizer=optimizer, learning_rate=0.01, crop_padding=1, flip=True
    )

    def trainer():
        return Trainer(DUQ(length_scale=1).build(backbone(), 3), split(), recipe, seed=7)

    whole, stopped, resumed = trainer(), trainer(), trainer()
    whole.run(split(9))
    step = stopped.step

    def interrupted():
        if stopped.history.step == stop:
            raise KeyboardInterrupt
        step()

    stopped.step = interrupted
    with pytest.raises(KeyboardInterrupt):
        stopped.run(split(9), tmp_path / "checkpoint")
    taken = []
    resumed.step = lambda step=resumed.step: taken.append(step())
    resumed.run(split(9), tmp_path / "checkpoint")
    assert len(taken) == 9 - stop
    torch.testing.assert_close(resumed.model.state_dict(), whole.model.state_dict(), rtol=0, atol=0)
    assert resumed.history.curves == whole.history.curves


def test_a_damaged_checkpoint_starts_training_again(tmp_path):
    recipe = Recipe(epochs=2, batch_size=16)
    first, second = (Trainer(Classifier(backbone(), 3), split(), recipe, 0) for _ in range(2))
    first.checkpoint_seconds = 0
    first.run(checkpoint=tmp_path / "checkpoint")
    content = (tmp_path / "checkpoint").read_bytes()
    (tmp_path / "checkpoint").write_bytes(content[:-4] + b"\xff" * 4)
    second.run(checkpoint=tmp_path / "checkpoint")
    torch.testing.assert_close(second.model.state_dict(), first.model.state_dict(), rtol=0, atol=0)


def test_hooks_run_in_order_in_eval_mode_and_see_outliers():
    calls = []

    class Watched(Classifier):
        def before_training(self, train):
            calls.append(("before", self.training, torch.is_grad_enabled()))

        def loss(self, batch):
            calls.append((f"loss {batch.step} {len(batch.outliers)}", self.training, True))
            return super().loss(batch)

        def after_step(self, batch):
            calls.append(("step", self.training, torch.is_grad_enabled()))

        def after_training(self, train):
            calls.append(("after", self.training, torch.is_grad_enabled()))

    Trainer(Watched(backbone(), 3), split(), Recipe(epochs=1, batch_size=20), 0, split(25)).run()
    quiet = (False, False)
    assert calls == [
        ("before", *quiet),
        ("loss 0 20", True, True),
        ("step", *quiet),
        ("loss 1 20", True, True),
        ("step", *quiet),
        ("after", *quiet),
    ]


def test_a_nan_loss_stops_training():
    recipe = Recipe(epochs=9, batch_size=8, learning_rate=1e30)
    with pytest.raises(Diverged, match="in epoch 1"):
        Trainer(Classifier(backbone(), 3), split(), recipe, 0).run()


def test_checkpoints_go_by_time_and_not_by_epochs(tmp_path, monkeypatch):
    trainer = Trainer(Classifier(backbone(), 3), split(), Recipe(epochs=10, batch_size=20), 0)
    saved = []
    monkeypatch.setattr(training.time, "monotonic", lambda: 9.0 * trainer.history.step)
    trainer._save = lambda path: saved.append(trainer.history.step)
    trainer.run(checkpoint=tmp_path / "checkpoint")
    assert saved == [7, 14]


def test_bfloat16_is_for_the_backbone_while_it_trains():
    def trained(precision):
        model, seen = DUQ().build(backbone(dropout=0), 3), set()
        first = model.backbone.layers[0]
        first.register_forward_hook(lambda layer, inputs, made: seen.add(made.dtype))
        Trainer(model, split(), Recipe(epochs=2, batch_size=40, precision=precision), 0).run()
        assert first.weight.dtype == first(torch.ones(1, 1, 8, 8)).dtype == torch.float32
        return model.weights.detach(), seen

    (exact, seen), (reduced, seen_reduced) = trained("float32"), trained("bfloat16")
    assert (seen, seen_reduced) == ({torch.float32}, {torch.float32, torch.bfloat16})
    assert 0 < (exact - reduced).norm() < 0.02 * exact.norm()


def test_a_small_set_is_gone_through_until_the_epoch_is_full():
    trainer = Trainer(Classifier(backbone(), 3), split(12), Recipe(epoch_size=40, batch_size=4), 0)
    drawn = torch.cat([trainer.batches[step][0] for step in range(9)]).flatten(1)
    assert trainer.steps == 30 * 10
    assert drawn.unique(dim=0, return_counts=True)[1].tolist() == [3] * 12
    assert not drawn[:12].equal(drawn[12:24])


@pytest.mark.parametrize("stop", [None, 4, 6])
def test_patience_stops_and_goes_back_to_the_best_epoch(tmp_path, stop):
    def trainer(**keys):
        recipe = Recipe(epochs=30, batch_size=20, schedule="steps", learning_rate=0.02, **keys)
        return Trainer(Classifier(backbone(), 3), split(), recipe, seed=0)

    def accuracies(history):
        return [x for _, name, x in history.curves if name == "validation_accuracy"]

    whole = accuracies(trainer().run(split(90)))
    last = next(x for x in range(1, 31) if x - 1 - np.argmax(whole[:x]) == 3)
    (best := trainer(max_steps=2 * (last - 3))).run()
    if stop:
        killed = trainer(patience=3)
        killed.steps, killed.checkpoint_seconds = stop, 0
        killed.run(split(90), tmp_path / "checkpoint")
    patient = trainer(patience=3)
    assert accuracies(patient.run(split(90), tmp_path / "checkpoint")) == whole[:last] != whole
    torch.testing.assert_close(patient.model.state_dict(), best.model.state_dict(), rtol=0, atol=0)
