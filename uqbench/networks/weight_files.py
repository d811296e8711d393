"""What a checkpoint's file or folder holds, read without running anything that it names."""

import argparse
import json
import re
import zipfile
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file
from torch.utils._pytree import tree_leaves

from uqbench.inputs.tables import some
from uqbench.messages.errors import BadInput

# As Hugging Face's libraries and timm name them, in their order of preference.
_IN_A_FOLDER = (
    "model.safetensors", "model.safetensors.index.json",
    "pytorch_model.bin", "pytorch_model.bin.index.json",
)  # fmt: skip
_SUFFIXES = (".safetensors", ".pt", ".pth", ".ckpt", ".bin")
_SETTINGS = re.compile(r"hyper_?param|hparams|config|cfg|args|callbacks|optimi[sz]er|sched|meta")
"""The entries in which a trainer keeps objects of its own."""


class _Inert:
    """Stands for a class or a function that a file names. It takes anything, and does nothing."""

    def __init__(self, *arguments: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        pass


def read_weights(path: Path) -> Any:
    if not path.exists():
        raise BadInput(f"The checkpoint {path} is missing.")
    file = _file_in(path) if path.is_dir() else path
    return _joined_shards(file) if file.name.endswith(".index.json") else _load(file)


def _file_in(folder: Path) -> Path:
    if known := [folder / name for name in _IN_A_FOLDER if (folder / name).is_file()]:
        return known[0]
    files = sorted(each for each in folder.glob("*") if each.suffix.lower() in _SUFFIXES)
    if len(files) != 1:
        found = f"It has {some([each.name for each in files])}" if files else "It has no weights"
        raise BadInput(
            f"The checkpoint {folder} is a folder without {_IN_A_FOLDER[0]} or an index of shards. "
            f"{found}. Name the file that you mean."
        )
    return files[0]


def _joined_shards(index: Path) -> dict[str, Any]:
    try:
        names = sorted({*json.loads(index.read_bytes())["weight_map"].values()})
        shards = [index.with_name(name) for name in names]  # which refuses other folders
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise BadInput(f"{index} is damaged: it must list the files beside it.") from error
    if missing := [shard.name for shard in shards if not shard.is_file()]:
        raise BadInput(f"{index.parent} lacks {some(missing)}. Copy the whole folder.")
    parts = [each for each in map(_load, shards) if isinstance(each, Mapping)]
    return {key: value for part in parts for key, value in part.items()}


def _load(path: Path) -> Any:
    try:
        return load_file(path) if path.suffix.lower() == ".safetensors" else _unpickled(path)
    except BadInput:
        raise
    except Exception as error:  # A damaged pickle can raise anything.
        # PyTorch's own message advises turning the protection off.
        if needed := re.search(r"GLOBAL (\S+)", str(error)):
            raise _needs_code(path, needed[1]) from error
        cause = error.strerror if isinstance(error, PermissionError) else None
        cause = cause or "it is damaged, or neither a .safetensors file nor a saved state dict"
        raise BadInput(f"Cannot read the checkpoint {path}: {cause}.") from error


def _unpickled(path: Path) -> Any:
    """Nothing that the file names is imported. In a trainer's settings, it is passed over."""
    with torch.serialization.safe_globals(_plain_types()):
        listable = zipfile.is_zipfile(path)  # unlike the format from before PyTorch 1.6
        named = torch.serialization.get_unsafe_globals_in_checkpoint(path) if listable else []
        stand_ins: list[Any] = [(_stand_in(name), name) for name in sorted(named)]
        try:
            with torch.serialization.safe_globals([*stand_ins, _Inert]):
                content = torch.load(path, map_location="cpu", weights_only=True)
        except Exception as error:
            if not named:
                raise
            raise _needs_code(path, min(named)) from error
    entries = content.items() if isinstance(content, Mapping) else [("", content)]
    rest = [value for key, value in entries if not _SETTINGS.search(str(key))]
    for leaf in (each for each in tree_leaves(rest) if isinstance(each, _Inert)):
        raise _needs_code(path, min(named) if type(leaf) is _Inert else type(leaf).__name__)
    return content


def _stand_in(name: str) -> Any:
    """A method is pickled as a call of `getattr`, whose result may be called in turn."""
    if name == "builtins.getattr":
        return lambda owner, method: _Inert
    return type(name, (_Inert,), {})


def _needs_code(path: Path, name: str) -> BadInput:
    return BadInput(
        f"{path} needs {name} to load, and uqbench runs no code from a checkpoint. "
        "Save the weights alone, with torch.save(model.state_dict(), FILE)."
    )


def _plain_types() -> list[Any]:
    """What trainers store beside the weights: their arguments, paths and NumPy's numbers."""
    scalar = np.float64(0).__reduce__()[0]
    numbers = [type(np.dtype(name)) for name in ("float64", "float32", "int64", "int32", "bool")]
    aliases = [(scalar, f"numpy.{module}.multiarray.scalar") for module in ("core", "_core")]
    paths = [(PurePosixPath, f"{module}.PosixPath") for module in ("pathlib", "pathlib._local")]
    homes: tuple[str, ...] = ("lightning.fabric.utilities.data", "lightning_fabric.utilities.data")
    homes += ("lightning.pytorch.utilities.parsing", "pytorch_lightning.utilities.parsing")
    lightning = [(dict, f"{home}.AttributeDict") for home in homes]
    # PyTorch fills only true dictionaries, and OmegaConf's caches are of this kind.
    cache = (_empty_dictionary, "collections.defaultdict")
    return [argparse.Namespace, np.dtype, *numbers, *aliases, *paths, *lightning, cache]


def _empty_dictionary(*arguments: Any) -> dict[Any, Any]:
    return {}
