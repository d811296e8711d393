"""How a network is trained: the budget, the optimiser and the augmentation."""

import math
from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from uqbench.messages.validation import AnyCase, Settings

WARM_UP_SHARE = 0.25


class Recipe(Settings):
    epochs: PositiveInt = 30
    batch_size: int = Field(default=128, ge=2)
    optimizer: Annotated[Literal["sgd", "adamw"], AnyCase] = "sgd"
    learning_rate: PositiveFloat = 0.1
    momentum: float = Field(default=0.9, ge=0, lt=1)
    weight_decay: NonNegativeFloat = 5e-4
    max_gradient_norm: NonNegativeFloat = 0
    """Longer gradients are scaled down to this. 0 turns that off."""
    schedule: Annotated[Literal["one-cycle", "steps"], AnyCase] = "one-cycle"
    milestones: list[PositiveInt] = Field(default_factory=list)
    """With "steps": the epochs after which the rate is multiplied by `decay`."""
    decay: PositiveFloat = 0.2
    crop_padding: NonNegativeInt = 0
    flip: bool = False
    smallest_crop: float = Field(default=1, gt=0, le=1)
    """A random resized crop keeps at least this share of an image's area. 1 turns that off."""
    precision: Annotated[Literal["float32", "bfloat16"], AnyCase] = "float32"
    """Of the backbone while it trains. Weights, heads, losses and scores stay float32."""
    drop_last: bool = True
    max_steps: PositiveInt | None = None
    """Stop early, to try a long suite out."""

    def recorded(self) -> dict[str, Any]:
        """For a run's record. Keys that format 1 lacked count only if set, so that runs merge."""
        later = {"smallest_crop", "precision"}
        return self.model_dump(exclude=later - self.model_dump(exclude_defaults=True).keys())

    def rate(self, step: int, steps_per_epoch: int) -> float:
        """The learning rate at a step. "one-cycle" rises in a line and falls along a cosine."""
        if self.schedule == "steps":
            passed = sum(step // steps_per_epoch >= epoch for epoch in self.milestones)
            return self.learning_rate * self.decay**passed
        done = (step + 0.5) / (self.epochs * steps_per_epoch)
        if done < WARM_UP_SHARE:
            return self.learning_rate * done / WARM_UP_SHARE
        fallen = (done - WARM_UP_SHARE) / (1 - WARM_UP_SHARE)
        return self.learning_rate * (1 + math.cos(math.pi * fallen)) / 2
