"""A caller's Hugging Face classifier of texts, as the checkpoint that `uqbench run` would take."""

import copy
import os
from pathlib import Path
from typing import Any

from torch import nn

from uqbench.messages.errors import BadInput
from uqbench.networks.hub.files import HUB, library


def checkpoint_keys(models: list[Any], tokenizer: Any, scratch: Path) -> dict[str, Any]:
    """`backbone` names where the tokenizer is, for a folder that has none."""
    folders, origins = [], [tokenizer] if _is_name(tokenizer) else []
    for seed, given in enumerate(models):
        if _is_name(given):
            folders.append(os.fspath(given))
            continue
        is_pipeline = not isinstance(given, nn.Module) and hasattr(given, "tokenizer")
        model = _checked(given.model if is_pipeline else given)
        own = given.tokenizer if is_pipeline and tokenizer is None else tokenizer
        folder = scratch / (type(model).__name__ + f"-{seed}" * bool(models[1:]))
        with library(f"copy {type(model).__name__}"):
            shallow = copy.copy(model)  # since saving writes into the configuration
            shallow.config = copy.deepcopy(model.config)
            shallow.save_pretrained(folder)
            if own is not None and not _is_name(own):
                _checked_tokenizer(own).save_pretrained(folder)
        if own is None and not model.name_or_path:
            raise BadInput(f"{type(model).__name__} does not name its tokenizer. Pass `tokenizer`.")
        folders.append(str(folder))
        origins += [model.name_or_path] * (own is None)
    if tokenizer is not None and not _is_name(tokenizer) and any(map(_is_name, models)):
        with library("copy the tokenizer"):
            _checked_tokenizer(tokenizer).save_pretrained(scratch / "tokenizer")
        origins.insert(0, scratch / "tokenizer")
    origin = os.fspath(origins[0]).removeprefix(HUB) if origins else None
    return {"checkpoint": folders} | ({"backbone": HUB + origin} if origin else {})


def _is_name(given: Any) -> bool:
    return isinstance(given, str | os.PathLike)


def _checked(model: Any) -> Any:
    """A class of the caller's own would be read back as another."""
    kind = type(model)
    if kind.__module__.startswith("transformers.") and "SequenceClassification" in kind.__name__:
        return model
    raise BadInput(
        f"{kind.__name__} cannot take DataFrames or strings, as a scikit-learn classifier or a "
        "sequence classifier of transformers can. Give it the tensors that it takes, or merge any "
        "adapter into it first."
    )


def _checked_tokenizer(given: Any) -> Any:
    if not hasattr(given, "save_pretrained"):
        raise BadInput(
            f"`tokenizer` is one of transformers or its name, not {type(given).__name__}."
        )
    return given
