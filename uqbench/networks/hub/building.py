"""A Hugging Face model as a backbone, or as a backbone and its last layer."""

import re
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from uqbench.inputs.tables import some
from uqbench.interface.model import Backbone, Classifier, TakesTokens
from uqbench.interface.positions import PADDING
from uqbench.messages.errors import BadInput
from uqbench.networks.hub.description import Dense, HubModel, configuration
from uqbench.networks.hub.encoders import ImageEncoder, TextEncoder
from uqbench.networks.hub.files import library

Shape = tuple[int, ...]
_TRIAL = ["Is it open today?", "The parcel that I ordered two weeks ago has still not come."]
_TOLERANCE = 1e-3
_UNUSED = re.compile(r"(.*\.)?mask_token")


def backbone(about: HubModel, name: str, shape: Shape, folder: Path | None) -> Backbone:
    """With the weights in the folder, or else with random ones."""
    with library(f"load {name}") as transformers:
        whole = _whole(transformers, about, name, folder)
        if about.is_classifier:
            _take_off_head(whole)
        return _backbone(whole, about, name, shape, folder)


@torch.no_grad()
def classifier(about: HubModel, name: str, shape: Shape, folder: Path, classes: int) -> Classifier:
    if about.config.get("problem_type") in ("multi_label_classification", "regression"):
        raise BadInput(f"{name} is for {about.config['problem_type']}, and not for one class each.")
    with library(f"load {name}") as transformers:
        whole = _whole(transformers, about, name, folder).eval()
        inputs = _trial(about, shape)
        own = _encoder(whole, about, shape)(inputs)
        head = _take_off_head(whole)
        if (head.out_features, classes) not in ((classes, classes), (1, 2)):
            raise BadInput(f"{name} has {head.out_features} classes, but the data has {classes}.")
        model = Classifier(_backbone(whole, about, name, shape, folder), classes).eval()
    weights = {"bias": torch.zeros(head.out_features), **head.state_dict()}
    if head.out_features == 1:  # the log-odds of the second class
        weights = {name: torch.cat([0 * each, each]) for name, each in weights.items()}
        own = torch.cat([0 * own, own], dim=1)
    if model.backbone.width == head.in_features:
        model.head.load_state_dict(weights)
        if _agree(model(inputs).logits, own):
            return model
    raise BadInput(f"{name} cannot be used: it does not end in a single linear layer.")


@torch.no_grad()
def takes_embeddings(backbone: Backbone, about: HubModel) -> bool:
    """Not so a model that looks for its padding among the tokens, as GPT-2's classifier does."""
    layers, tokens = backbone.eval().layers, _trial(about, ())
    assert isinstance(layers, TakesTokens)
    try:
        with library("give embeddings"):
            return _agree(layers(layers.embedded(tokens)), layers(tokens))
    except BadInput:
        return False


def _whole(transformers: Any, about: HubModel, name: str, folder: Path | None) -> Any:
    config = configuration(transformers, about.config)
    task = "Sequence" if about.tokeniser else "Image"
    maker = getattr(transformers, "AutoModel" + f"For{task}Classification" * about.is_classifier)
    how, missing = {"trust_remote_code": False, "dtype": torch.float32}, set()
    if folder is None:
        model = maker.from_config(config, **how)
    else:
        model, found = maker.from_pretrained(
            folder, config=config, local_files_only=True, output_loading_info=True, **how
        )
        missing = {id(x) for key, x in model.named_parameters() if key in found["missing_keys"]}
    if not about.is_classifier:
        model = _encoding_part(model, about)
    for key, weight in model.named_parameters():
        if id(weight) in missing and _UNUSED.fullmatch(key):
            nn.init.zeros_(weight)
            missing.remove(id(weight))
    if lacking := [key for key, weight in model.named_parameters() if id(weight) in missing]:
        advice = " An encoder that is no classifier goes in --backbone." * about.is_classifier
        raise BadInput(f"{name} has no weights for {some(lacking, 3)}.{advice}")
    return model


def _encoding_part(model: Any, about: HubModel) -> Any:
    if model.config.is_encoder_decoder:
        model = model.get_encoder()
    if about.tokeniser is None:
        model = getattr(model, "vision_model", model)
    # BERT's and ViT's, which is trained for another task or not at all.
    if hasattr(getattr(model, "pooler", None), "dense"):
        model.pooler = None
    return model


def _take_off_head(whole: nn.Module) -> nn.Linear:
    name, head = [x for x in whole.named_modules() if isinstance(x[1], nn.Linear)][-1]
    whole.set_submodule(name, nn.Identity())
    return head


def _encoder(whole: Any, about: HubModel, shape: Shape) -> nn.Module:
    return TextEncoder(whole, about) if about.tokeniser else ImageEncoder(whole, about, shape)


@torch.no_grad()
def _backbone(
    whole: Any, about: HubModel, name: str, shape: Shape, folder: Path | None
) -> Backbone:
    layers, inputs = _encoder(whole, about, shape).eval(), _trial(about, shape)
    for at, step in enumerate(about.steps):
        if folder and isinstance(step, Dense):
            layers.get_submodule(f"steps.{at}").load_state_dict(_weights_in(folder / step.folder))
    features = layers(inputs)
    if folder and about.tokeniser:
        alone = layers(inputs[:1, : max(1, int((inputs[0] != PADDING).sum()))])
        if not _agree(features[:1], alone):
            raise BadInput(
                f"What {name} makes of a text changes with its padding, so a score would depend on "
                "the other texts of its batch. Choose another model."
            )
    built = Backbone(layers.train(), features.shape[1])
    built.shape = (
        tuple(layers.embedded(inputs).shape[1:]) if isinstance(layers, TakesTokens) else shape
    )
    return built


def _weights_in(folder: Path) -> dict[str, Tensor]:
    if (file := folder / "model.safetensors").exists():
        return load_file(file)
    return torch.load(folder / "pytorch_model.bin", "cpu", weights_only=True)


def _trial(about: HubModel, shape: Shape) -> Tensor:
    if about.tokeniser is None:
        return torch.randn(1, *shape, generator=torch.Generator().manual_seed(0))
    return torch.from_numpy(about.tokeniser.rows(_TRIAL)).long()


def _agree(one: Tensor, other: Tensor) -> bool:
    return bool((one - other).abs().max() <= _TOLERANCE * other.abs().max())
