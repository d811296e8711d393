"""The same values and gradients as plain PyTorch, sooner, above all when differentiating twice."""

from uqbench.fast.path import fast_path
from uqbench.fast.process import prepare_process

__all__ = ["fast_path", "prepare_process"]
