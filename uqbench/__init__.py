"""Compare uncertainty methods for classifiers.

The names in `__all__` are the public API. They load on first use, so that the command line and
the reports start without torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from uqbench import metrics
    from uqbench.api.comparing import compare
    from uqbench.api.fitting import fit
    from uqbench.api.running import run
    from uqbench.detector.loading import load_detector
    from uqbench.interface.dataset import Data, Dataset
    from uqbench.interface.layered import Layered
    from uqbench.interface.method import Method, Prediction, Query, Task
    from uqbench.interface.model import Backbone, Batch, Classifier, Model, Outputs
    from uqbench.interface.posthoc import PostHoc
    from uqbench.interface.probabilities import entropy, log_probabilities
    from uqbench.interface.split import Split
    from uqbench.messages.errors import BadInput, DataUnavailable
    from uqbench.report.notebook import load_run
    from uqbench.store.files import data_folder, offline

__all__ = [
    "Backbone", "BadInput", "Batch", "Classifier", "Data", "DataUnavailable", "Dataset", "Layered",
    "Method", "Model", "Outputs", "PostHoc", "Prediction", "Query", "Split", "Task", "compare",
    "data_folder", "entropy", "fit", "load_detector", "load_run", "log_probabilities", "metrics",
    "offline", "run",
]  # fmt: skip

_HOMES = {
    "api.comparing": ("compare",),
    "api.fitting": ("fit",),
    "api.running": ("run",),
    "interface.dataset": ("Data", "Dataset"),
    "interface.split": ("Split",),
    "detector.loading": ("load_detector",),
    "messages.errors": ("BadInput", "DataUnavailable"),
    "interface.method": ("Method", "Prediction", "Query", "Task"),
    "interface.model": ("Backbone", "Batch", "Classifier", "Model", "Outputs"),
    "interface.layered": ("Layered",),
    "interface.posthoc": ("PostHoc",),
    "interface.probabilities": ("entropy", "log_probabilities"),
    "report.notebook": ("load_run",),
    "store.files": ("data_folder", "offline"),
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
