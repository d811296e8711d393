"""Compare uncertainty methods for classifiers.

The names in `__all__` are the public API. They load on first use, so that the command line and
the reports start without torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from uqbench import metrics
    from uqbench.data.dataset import Data, Dataset
    from uqbench.data.split import Split
    from uqbench.detector import load_detector
    from uqbench.errors import BadInput, DataUnavailable
    from uqbench.method import Method, Prediction, Query, Task
    from uqbench.model import Backbone, Batch, Classifier, Model, Outputs
    from uqbench.posthoc import PostHoc
    from uqbench.probabilities import entropy, log_probabilities
    from uqbench.runs.folder import load_run
    from uqbench.storage import data_folder, offline

__all__ = [
    "Backbone", "BadInput", "Batch", "Classifier", "Data", "DataUnavailable", "Dataset", "Method",
    "Model", "Outputs", "PostHoc", "Prediction", "Query", "Split", "Task", "data_folder",
    "entropy", "load_detector", "load_run", "log_probabilities", "metrics", "offline",
]  # fmt: skip

_HOMES = {
    "data.dataset": ("Data", "Dataset"),
    "data.split": ("Split",),
    "detector": ("load_detector",),
    "errors": ("BadInput", "DataUnavailable"),
    "method": ("Method", "Prediction", "Query", "Task"),
    "model": ("Backbone", "Batch", "Classifier", "Model", "Outputs"),
    "posthoc": ("PostHoc",),
    "probabilities": ("entropy", "log_probabilities"),
    "runs.folder": ("load_run",),
    "storage": ("data_folder", "offline"),
}


def __getattr__(name: str) -> object:
    if name == "metrics":
        return import_module("uqbench.metrics")
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"uqbench.{module}"), name)
    raise AttributeError(f"module 'uqbench' has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__all__)
