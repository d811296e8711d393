"""DUQ's heads on frozen features with many classes, where a step is all products with W."""

from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from uqbench import Batch
from uqbench.experiment.choosing import choose_recipe
from uqbench.experiment.schema import Benchmark
from uqbench.fast import prepare_process
from uqbench.inputs.rows.kind import Rows
from uqbench.inputs.stored_split import StoredSplit
from uqbench.networks.architecture import Architecture
from uqbench.plugins.registry import load_registry
from uqbench.training.loop import Trainer

from .timing import Work
from .workloads import CPU

WIDTH, CLASSES, STEPS = 384, 150, 5
ABOUT = f"{WIDTH} frozen features, {CLASSES} classes"


def written_out(rows: int) -> Work:
    return _steps([_trainer(name, rows) for name in ("duq", "spherical-duq")])


def by_autograd(rows: int) -> Work:
    """The same losses from `forward`, with PyTorch's default optimiser."""
    trainers = [_trainer(name, rows) for name in ("duq", "spherical-duq")]
    for trainer in trainers:
        model, recipe = trainer.model, trainer.recipe
        vars(model)["loss"] = partial(_loss, model)
        trainer.optimizer = torch.optim.SGD(
            model.parameters(), 0, recipe.momentum, weight_decay=recipe.weight_decay
        )
    return _steps(trainers)


def same_weights(results: list[list[float]]) -> None:
    np.testing.assert_allclose(results[0], results[1], rtol=1e-2)


def _loss(model: Any, batch: Batch) -> Tensor:
    options = model.options
    count = max(16, round(options.penalty_share * len(batch.inputs)))
    penalised = batch.inputs[:count].clone().requires_grad_()
    outputs = [model(part) for part in (penalised, batch.inputs[count:]) if len(part)]
    model.features = torch.cat([each.features for each in outputs]).detach()
    log_kernels = torch.cat([each.logits for each in outputs])
    (gradient,) = torch.autograd.grad(outputs[0].logits.exp().sum(), penalised, create_graph=True)
    return (
        model.one_against_the_rest(log_kernels, batch.labels)
        + options.softmax_weight * functional.cross_entropy(log_kernels, batch.labels)
        + model.penalty_weight * model.penalty(gradient).mean()
    )


def _trainer(name: str, rows: int) -> Trainer:
    prepare_process()
    random, labels = np.random.default_rng(0), np.arange(rows) % CLASSES
    points = random.normal(size=(CLASSES, WIDTH))[labels] + random.normal(size=(rows, WIDTH))
    raw = Rows(mean=(0.0,) * WIDTH, deviation=(1.0,) * WIDTH)
    train = StoredSplit(points.astype("f4") / 2, np.arange(rows), labels, raw, CPU)
    frozen = Architecture(name="identity", shape=(WIDTH,), classes=CLASSES, frozen_width=WIDTH)
    torch.manual_seed(0)
    model = load_registry().method(name)().build(frozen.backbone(), CLASSES)
    trainer = Trainer(model, train, choose_recipe(Benchmark(train="rows"), rows, ""), seed=0)
    trainer.start()
    return trainer


def _steps(trainers: list[Trainer]) -> Work:
    """It gives how far a part of each W has moved."""

    def part(trainer: Trainer) -> Tensor:
        return trainer.model.get_parameter("weights").detach()[:, 0]

    starts = [part(trainer).clone() for trainer in trainers]

    def work() -> list[float]:
        for trainer in trainers * STEPS:
            trainer.step()
        return [float((part(x) - start).norm()) for x, start in zip(trainers, starts, strict=True)]

    return work
