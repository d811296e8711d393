"""The time and memory that a benchmark's trainings will take, before any of them starts."""

import math
import timeit
from contextlib import suppress
from typing import NamedTuple

import torch
from torch import Tensor

from uqbench.interface.split import inference_batch_size
from uqbench.networks.architecture import Architecture
from uqbench.training.recipe import Recipe

WORTH_SAYING_SECONDS = 600
WORTH_SAYING_BYTES = 4 * 10**9
STEP_IN_PASSES = 3  # a backward pass costs about two forward ones
LEAST_STEP_SECONDS = 5e-4
COPIES = 4  # of the activations under a second derivative, and of the weights under Adam
UNITS = {"years": 365 * 86400, "days": 86400, "hours": 3600, "minutes": 60, "seconds": 1}


class Cost(NamedTuple):
    seconds: float
    """Of one input's forward pass."""
    kept: float
    """The bytes that a step keeps of it for the backward pass."""
    weights: int
    """The network's bytes."""


def step_bytes(architecture: Architecture, recipes: list[Recipe]) -> float | None:
    """Roughly the most that a step of any method takes. None if that cannot be told."""
    if architecture.frozen_width or architecture.tokeniser:  # an encoder's pass, or long texts
        return None
    cost, batch = _cost_of_an_input(architecture), max(each.batch_size for each in recipes)
    return cost and COPIES * (batch * cost.kept + cost.weights)


def training_estimate(
    architecture: Architecture, trainings: list[tuple[Recipe, int]], always: bool
) -> str | None:
    """From each recipe and its count of inputs: a sentence if that is much, or `always` is set."""
    if not trainings or not (cost := _cost_of_an_input(architecture)):
        return None
    steps, seconds, memory = 0, 0.0, 0.0
    for recipe, count in trainings:
        batch = min(recipe.batch_size, count)
        per_epoch = max(count // batch, recipe.least_steps_per_epoch)
        own = min(recipe.epochs * per_epoch, recipe.max_steps or 2**200)
        steps += own
        seconds += own * (LEAST_STEP_SECONDS + STEP_IN_PASSES * batch * cost.seconds)
        memory = max(memory, batch * cost.kept)
    much_memory = memory > WORTH_SAYING_BYTES
    if not (always or much_memory or seconds > WORTH_SAYING_SECONDS):
        return None
    unit = next((name for name, size in UNITS.items() if seconds >= 2 * size), "seconds")
    rounded = math.ceil(float(f"{seconds / UNITS[unit]:.2g}"))
    bound = "at most " * any(recipe.patience for recipe, _ in trainings)
    sentence = (
        f"Training takes {bound}{steps:,} steps, or roughly {rounded:,} {unit} on this "
        "machine's CPU."
    )
    if much_memory:
        sentence += (
            f" A step needs about {memory / 1e9:,.0f} GB of memory. A smaller --size or "
            "recipe.batch_size takes less."
        )
    return sentence


def _cost_of_an_input(architecture: Architecture) -> Cost | None:
    width, kept = architecture.frozen_width, {}
    shape = (width,) if width else architecture.shape
    count = max(1, min(inference_batch_size(shape), 2**18 // math.prod(shape)))

    def keep(tensor: Tensor) -> Tensor:
        kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    # A network that fails here fails in its own job too, which reports it.
    with suppress(Exception), torch.random.fork_rng(devices=[]):
        network, inputs = architecture.backbone().eval(), torch.randn(count, *shape)
        with torch.enable_grad(), torch.autograd.graph.saved_tensors_hooks(keep, lambda x: x):
            network(inputs)
        weights = {each.untyped_storage().data_ptr() for each in network.parameters()}
        with torch.no_grad():  # the quickest of three, since one pass can stall
            seconds = min(timeit.repeat(lambda: network(inputs), number=1, repeat=3))
        activations = sum(kept[at] for at in kept.keys() - weights)
        size = sum(each.nbytes for each in network.parameters())
        return Cost(seconds / count, activations / count, size)
    return None
