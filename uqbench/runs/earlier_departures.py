"""The departures of runs from before 0.2, which recorded none, told from what they did record.

This describes those releases' methods, so it does not follow later edits to `methods/`.
"""

import json
from typing import Any

import pandas as pd

from uqbench.runs.record import BenchmarkRecord, MethodRecord, RunRecord

_NOT_RESIDUAL = ("mlp", "paper-mlp", "small-cnn", "paper-cnn", "convnet-mnist")
_SPECTRAL = ("sngp", "ddu", "due")
_TRAINED = (
    *_SPECTRAL, "rbf", "evidential", "logit-norm", "mc-dropout", "outlier-exposure", "swag",
)  # fmt: skip


def add_earlier_departures(record: RunRecord, tuning: pd.DataFrame) -> None:
    chosen = tuning[tuning["chosen"].astype(bool)]
    for name, benchmark in record.benchmarks.items():
        for label, method in benchmark.methods.items():
            if "departures" in method.model_fields_set:
                continue
            own = chosen.loc[(chosen["benchmark"] == name) & (chosen["method"] == label), "options"]
            for choice in [*map(json.loads, own)] or [{}]:
                method.add_departures(_of_label(method, choice, benchmark))
            said = [x.reason for x in record.problems if (x.benchmark, x.method) == (name, label)]
            method.add_departures([x for x in said if method.paper and x.startswith("It assumes")])


def _of_label(method: MethodRecord, choice: dict[str, Any], where: BenchmarkRecord) -> list[str]:
    rule, _, host = method.method.partition("@")
    backbone = method.recipe.get("backbone", where.backbone)  # its own, after a merge
    found = _of_method(rule, method.options | choice, backbone, where) if method.paper else []
    if host:
        options = {
            key.removeprefix(f"{host}."): value
            for key, value in method.options.items()
            if key.startswith(f"{host}.")
        }
        own = _of_method(host, options | choice, backbone, where)
        found += [f"Its network is that of {host}. {x}" for x in own if "Its score" not in x]
    return found


def _of_method(
    name: str, options: dict[str, Any], backbone: str, where: BenchmarkRecord
) -> list[str]:
    option, notes = options.get, " ".join(where.notes)
    frozen = "The pretrained backbone is frozen" in notes
    kernels, duq = name in ("duq", "rbf"), name == "duq"
    penalised = duq and option("penalty_weight") != 0
    by_default = option("feature_length") and (option("extra_layer") or not frozen)
    without_weights = option("score") == "feature-distance" or (not option("score") and by_default)
    sentences = {
        "Its loss adds a softmax cross-entropy.": kernels and option("softmax_weight"),
        "Its features are scaled to a fixed length.": kernels and option("feature_length"),
        "Its score is an entropy, and not the largest kernel.": (
            kernels and option("score") == "entropy"
        ),
        "Its score is the distance to the nearest class mean of the features, and not the largest "
        "kernel.": kernels and without_weights,
        "Its gradient penalty sees only part of each batch.": (
            penalised and option("penalty_share", 1) < 1
        ),
        "Its gradient penalty skips some steps.": penalised and option("penalty_every", 1) > 1,
        "Its centroids follow the training pass, and not a second one.": (
            duq and option("centroid_update") == "training-pass"
        ),
        "It has no gradient penalty.": duq and not penalised,
        "Its gradient penalty is one-sided.": penalised and option("penalty") == "one-sided",
        "The backbone is frozen, so nothing keeps it sensitive to the input.": duq and frozen,
        "The backbone is frozen, so it trains only a head, and not the whole network.": (
            name in _TRAINED and frozen
        ),
        "Its network has no residual connections, so the bound keeps no inputs apart.": (
            name in _SPECTRAL and backbone in _NOT_RESIDUAL
        ),
        f"Its score is the {option('score')}, and not Dempster and Shafer's.": (
            name == "sngp" and option("score") in ("entropy", "variance")
        ),
        "Its members share one frozen backbone, and differ only in their heads.": (
            name == "ensemble" and frozen
        ),
        "Its members start from the same pretrained weights, and not at random.": (
            name == "ensemble" and "The whole pretrained backbone is fine-tuned" in notes
        ),
        "It has dropout before the last layer only, and not before every layer.": (
            name == "mc-dropout" and option("hidden_rate") == 0
        ),
        "Its score is the mutual information, and not the entropy.": (
            name == "mc-dropout" and option("score") == "mutual-information"
        ),
        "Its loss has no term for the outliers.": (
            name == "outlier-exposure" and option("outlier_weight") == 0
        ),
        "Its evidence comes from a softplus, and not from a ReLU.": name == "evidential",
        "Its loss is the expected cross-entropy, where the paper trains on the squared error.": (
            name == "evidential" and option("loss") == "cross-entropy"
        ),
        "Its loss has no divergence.": name == "evidential" and option("divergence_weight") == 0,
        "Its iterates come from a short extra training, and not one from each of many epochs.": (
            name == "swag"
        ),
        "It reads only the last features, and does not perturb the input.": name == "mahalanobis",
        "It does not perturb the input.": (
            name == "layer-mahalanobis" or (name == "odin" and option("step") == 0)
        ),
        "Its layers weigh the same, with no OoD data to regress them on.": (
            name == "layer-mahalanobis" and not {"validation", "validation_ood"} <= {*where.splits}
        ),
        "The backbone is frozen, so it perturbs the features, and not the input.": (
            name == "odin" and frozen and option("step") != 0
        ),
        "It reads only some layers, and not every convolution and activation.": name == "gram",
        "Its features are not normalised.": name == "knn" and option("normalise") is False,
        "Its score is the entropy, where the authors take the largest probability.": (
            name == "laplace"
        ),
    }
    return [sentence for sentence, holds in sentences.items() if holds]
