"""A Hugging Face model's folder, on disk or by download, and the library that reads it."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from uqbench.messages.errors import BadInput, DataUnavailable
from uqbench.store.files import offline

HUB = "hf:"
CONFIG = "config.json"
_SMALL = ["*.json", "vocab.txt", "merges.txt", "*.model"]
_OTHER_RUNTIMES = ["onnx/*", "openvino/*", "coreml/*", "tf*", "flax*"]
# Where a model has both, the first is enough. Of the second, only tensors are read.
_WEIGHTS = {"model*.safetensors": "model.safetensors", "pytorch_model*.bin": "pytorch_model.bin"}


def names_a_model(name: str, base: Path) -> bool:
    """With `hf:`, or as the path of a folder that has a configuration for transformers."""
    if name.lower().startswith(HUB):
        return True
    folder = base / Path(name).expanduser()
    return os.path.isfile(folder / CONFIG) and "model_type" in settings(folder / CONFIG)  # noqa: PTH113


def located(name: str, base: Path) -> tuple[str, Path]:
    """What reports call the model, and its folder."""
    if find_spec("transformers") is None:
        raise BadInput(f"{name} needs transformers: pip install 'uqbench[text]'")
    given = name[len(HUB) :] if name.lower().startswith(HUB) else name
    if given and (folder := base / Path(given).expanduser()).is_dir():
        return HUB + folder.resolve().name, folder.resolve()
    if not given or given[0] in "./~" or given.count("/") > 1:
        raise BadInput(f"There is no folder {given!r}. Name one, or a model as in hf:OWNER/NAME.")
    return HUB + given, _downloaded(given, offline())


@cache
def _downloaded(name: str, only_cached: bool) -> Path:
    from huggingface_hub import errors, snapshot_download

    try:
        for pattern, inner in _WEIGHTS.items():
            with _without_bars():
                found = snapshot_download(
                    name,
                    allow_patterns=[*_SMALL, pattern, f"*Dense/{inner}"],
                    ignore_patterns=_OTHER_RUNTIMES,
                    local_files_only=only_cached,
                )
            if any((folder := Path(found)).glob(pattern)):
                return folder
    except (errors.RepositoryNotFoundError, errors.HFValidationError) as error:
        raise BadInput(
            f"{name!r} is neither a folder nor a model that Hugging Face lets you download. Check "
            "its spelling, as in hf:OWNER/NAME. A private or gated one needs HF_TOKEN."
        ) from error
    except Exception as error:  # The hub's client has errors of its own, as has what it calls.
        raise DataUnavailable(
            f"The model {name} could not be had: {cause_of(error)}. Run once with a network and "
            "without UQBENCH_OFFLINE, or copy its folder here and name that, as hf:FOLDER."
        ) from error
    raise DataUnavailable(f"{name} has no weights for PyTorch, or they were never downloaded.")


@contextmanager
def _without_bars() -> Iterator[None]:
    """A model that is cached would still draw one in every process."""
    from huggingface_hub import utils

    was_off = utils.are_progress_bars_disabled()
    utils.disable_progress_bars()
    try:
        yield
    finally:
        if not was_off:
            utils.enable_progress_bars()


def settings(file: Path) -> Any:
    """Empty if there is no such file."""
    try:
        return json.loads(file.read_text("utf-8-sig")) if file.exists() else {}
    except (OSError, ValueError) as error:
        raise BadInput(f"Cannot read {file}: {error}.") from error


@contextmanager
def library(doing: str) -> Iterator[Any]:
    """transformers, quiet, and with its errors as the user's."""
    if find_spec("transformers") is None:
        raise BadInput("Hugging Face models need transformers: pip install 'uqbench[text]'")
    os.environ["USE_HUB_KERNELS"] = "NO"  # which are code
    import transformers  # which takes seconds

    logs = transformers.utils.logging
    level, bars = logs.get_verbosity(), logs.is_progress_bar_enabled()
    logs.set_verbosity_error()
    logs.disable_progress_bar()
    try:
        yield transformers
    except (BadInput, MemoryError):
        raise
    except Exception as error:
        raise BadInput(f"Cannot {doing}: {cause_of(error)}.") from error
    finally:
        logs.set_verbosity(level)
        if bars:
            logs.enable_progress_bar()


def cause_of(error: Exception) -> str:
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0][:300].rstrip('.')}"
