"""All that rebuilds a Hugging Face model without its files, but for the weights."""

import json
import re
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from uqbench.inputs.text.tokens import Tokeniser
from uqbench.messages.errors import BadInput
from uqbench.networks.hub.files import CONFIG, library, settings

USUAL_LENGTH, MOST_TOKENS = 512, 8192
Pooling = Literal["cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken"]
_OLDER_POOLING = {
    "cls_token": "cls", "max_tokens": "max", "mean_tokens": "mean",
    "mean_sqrt_len_tokens": "mean_sqrt_len_tokens", "weightedmean_tokens": "weightedmean",
    "lasttoken": "lasttoken",
}  # fmt: skip
# These name code to fetch, or only say where and when the model was saved.
_DROPPED = re.compile(r"auto_map|.*_implementation.*|_name_or_path|transformers_version")
_TOKENIZER_FILES = ("tokenizer.json", "vocab.txt", "vocab.json", "*.model")
_INTERPOLATIONS = {0: "nearest", 1: "lanczos", 2: "bilinear", 3: "bicubic"}


class Dense(BaseModel):
    folder: str
    in_features: int
    out_features: int
    bias: bool = True
    activation: Literal["Identity", "Tanh", "ReLU", "GELU", "Sigmoid"]


class HubModel(BaseModel):
    model_config = ConfigDict(frozen=True)

    config: dict[str, Any]
    is_classifier: bool = False
    tokeniser: Tokeniser | None = None
    """None if it takes images."""
    pooling: list[Pooling] = ["mean"]
    steps: list[Dense | Literal["normalise"]] = []
    """What follows the pooling."""

    @property
    def class_names(self) -> list[str] | None:
        """None if it has only transformers' placeholders."""
        named = self.config.get("id2label") or {}
        names = [str(named[at]) for at in sorted(named, key=int)]
        real = names[1:] and not all(re.fullmatch(r"LABEL_\d+", each) for each in names)
        return names if self.is_classifier and real else None

    def __str__(self) -> str:
        steps = [
            ", scaled to length 1" if x == "normalise" else ", through a layer" for x in self.steps
        ]
        return f"the tokens' outputs, pooled by {' and '.join(self.pooling)}{''.join(steps)}"


def configuration(transformers: Any, config: dict[str, Any]) -> Any:
    if (kind := config.get("model_type", "")) not in transformers.CONFIG_MAPPING:
        raise BadInput(
            f"transformers {transformers.__version__} has no model of the type {kind!r}, and "
            "uqbench never runs a model's own code. Upgrade transformers, or choose another model."
        )
    if kind.startswith("timm"):
        raise BadInput("This is one of timm's networks. Name it without hf: and without timm/.")
    if config.get("quantization_config"):
        raise BadInput("This model is quantised. Give the one with its weights in floating point.")
    return transformers.CONFIG_MAPPING[kind].from_dict(_without_code(config))


def _without_code(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    return {k: _without_code(x) for k, x in value.items() if not _DROPPED.fullmatch(str(k))}


def _config_in(folder: Path, name: str) -> dict[str, Any]:
    if not (config := settings(folder / CONFIG)):
        raise BadInput(f"{name} has no {CONFIG}. Save the whole model, with `save_pretrained`.")
    with library(f"read the configuration of {name}") as transformers:
        whole = configuration(transformers, config).to_json_string(use_diff=False)
    return _without_code(json.loads(whole))


def for_images(folder: Path, name: str, is_classifier: bool) -> HubModel:
    return HubModel(config=_config_in(folder, name), is_classifier=is_classifier)


def image_preprocessing(folders: list[Path], name: str) -> dict[str, Any]:
    """In timm's terms, from the first folder that has any."""
    found = [settings(each / "preprocessor_config.json") for each in folders]
    if not (own := max(found, key=bool)).get("size"):
        raise BadInput(
            f"{name} has no preprocessor_config.json with a size, so it takes no images."
        )

    def sides(size: Any) -> list[int]:
        size = size if isinstance(size, dict) else {"shortest_edge": size}
        return [size.get("shortest_edge") or size[side] for side in ("height", "width")]

    resized = final = sides(own["size"])
    share = own.get("crop_pct") if resized[0] < 384 else None  # ConvNeXt's rule
    if cropped := own.get("do_center_crop") and own.get("crop_size"):
        final = sides(cropped)
    scaled = own.get("do_normalize", True)
    return {
        "input_size": (3, *final),
        "crop_mode": "center" if cropped or share else "squash",
        "crop_pct": share or min(1.0, final[0] / resized[0]),
        "interpolation": _INTERPOLATIONS.get(own.get("resample", 2), "bilinear"),
        "mean": own.get("image_mean", [0.5] * 3) if scaled else [0.0] * 3,
        "std": own.get("image_std", [0.5] * 3) if scaled else [1.0] * 3,
    }


def for_texts(
    folders: list[Path], name: str, is_classifier: bool, prefix: str | None, trains: bool
) -> HubModel:
    """The first folder has the model, and the first that has a tokenizer gives that."""
    folder, config = folders[0], _config_in(folders[0], name)
    pooling, steps = {}, []
    for module in [] if is_classifier else settings(folder / "modules.json"):
        kind, own = module["type"].rpartition(".")[2], module["path"]
        if kind == "Pooling":
            pooling = settings(folder / own / CONFIG)
        elif kind == "Dense":
            dense = settings(folder / own / CONFIG)
            activation = dense.get("activation_function", "Tanh").rpartition(".")[2]
            steps.append(dense | {"folder": own, "activation": activation})
        elif kind == "Normalize":
            steps += ["normalise"] * (not trains)  # A head learns slowly from so short a vector.
        elif kind != "Transformer" or own:
            raise BadInput(f"{name} has a module {kind} in {own or '.'}/, which uqbench lacks.")
    if prefix is None:
        prompts = settings(folder / "config_sentence_transformers.json")
        prefix = (prompts.get("prompts") or {}).get(prompts.get("default_prompt_name")) or ""
    if prefix and not pooling.get("include_prompt", True):
        raise BadInput(f"{name} leaves its prefix out of the pooling, which uqbench cannot do.")
    modes = pooling.get("pooling_mode") or [
        mode for key, mode in _OLDER_POOLING.items() if pooling.get(f"pooling_mode_{key}")
    ]
    tokeniser = _tokeniser(folders, name, config, prefix)
    with library(f"read the modules of {name}"):
        return HubModel(
            config=config,
            is_classifier=is_classifier,
            tokeniser=tokeniser,
            pooling=[modes] if isinstance(modes, str) else modes or ["mean"],  # type: ignore[list-item]
            steps=steps,
        )


def _tokeniser(folders: list[Path], name: str, config: dict[str, Any], prefix: str) -> Tokeniser:
    holders = [x for x in folders if any(any(x.glob(each)) for each in _TOKENIZER_FILES)]
    if not holders:
        raise BadInput(
            f"{name} has no tokenizer, so it cannot read texts. Save that in its folder too, or "
            "name the model that it was trained from with --backbone."
        )
    sentence = settings(holders[0] / "sentence_bert_config.json")
    with library(f"read the tokenizer of {name}") as transformers:
        from tokenizers import Tokenizer, normalizers

        own = transformers.AutoTokenizer.from_pretrained(
            holders[0], trust_remote_code=False, local_files_only=True
        )
        tokenizer = Tokenizer.from_str(own.backend_tokenizer.to_str())
        positions = config.get("max_position_embeddings") or config.get("n_positions") or 0
        # RoBERTa and its like have 514 positions, and count them from 2.
        limits = [own.model_max_length, positions - 2 * (positions % 64 == 2)]
        known = [each for each in limits if 0 < each < 10**9] or [USUAL_LENGTH]
        length = min(sentence.get("max_seq_length") or min(known), MOST_TOKENS)
        tokenizer.no_padding()
        tokenizer.enable_truncation(length, direction=own.truncation_side)
        if sentence.get("do_lower_case"):
            steps = [normalizers.Lowercase(), tokenizer.normalizer]
            tokenizer.normalizer = normalizers.Sequence([x for x in steps if x is not None])
    if tokenizer.get_vocab_size() > config.get("vocab_size", 2**31):
        raise BadInput(
            f"The tokenizer of {name} has {tokenizer.get_vocab_size():,} tokens, and the model "
            f"only {config['vocab_size']:,}. Save the two that were trained together."
        )
    return Tokeniser(content=tokenizer.to_str(), length=length, prefix=prefix)
