"""Nested tensors and plain values in one safetensors file, which checks itself and runs no code."""

import hashlib
import json
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from uqbench.errors import BadInput
from uqbench.storage import write_bytes

FORMAT_VERSION = 1


class Unsaveable(TypeError):
    """A value is none of the kinds that can be stored without code."""


class Damaged(BadInput):
    """A stored file is not what was written."""


def save_state(path: Path, state: object) -> None:
    tensors: dict[str, Tensor] = {}
    layout = json.dumps(_flatten(state, tensors, ""))
    # One key, as safetensors writes several in any order, and equal states should be equal files.
    metadata = {"uqbench": f"{FORMAT_VERSION} {_checksum(layout, tensors)} {layout}"}
    write_bytes(path, safetensors.torch.save(tensors, metadata))


def load_state(path: Path, device: torch.device | str = "cpu") -> Any:
    try:
        with safe_open(path, "pt") as file:
            version, _, rest = (file.metadata() or {}).get("uqbench", "").partition(" ")
            # Cloned, since these are views of a mapped file that may be replaced.
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    except (OSError, SafetensorError) as error:
        raise Damaged(f"{path} cannot be read: {error}") from error
    if version != str(FORMAT_VERSION):
        raise Damaged(f"{path} is not in a format that this version of uqbench knows.")
    checksum, _, layout = rest.partition(" ")
    if checksum != _checksum(layout, tensors):
        raise Damaged(f"{path} is damaged: it does not match its checksum.")
    return _rebuild(json.loads(layout), tensors, device)


def state_digest(state: object) -> str:
    tensors: dict[str, Tensor] = {}
    return _checksum(json.dumps(_flatten(state, tensors, "")), tensors)


def _checksum(layout: str, tensors: dict[str, Tensor]) -> str:
    checksum = hashlib.sha256(layout.encode())
    for name, tensor in sorted(tensors.items()):
        checksum.update(f"{name}{tensor.dtype}{list(tensor.shape)}".encode())
        checksum.update(tensor.reshape(-1).view(torch.uint8).numpy().data)
    return checksum.hexdigest()


def _flatten(value: object, tensors: dict[str, Tensor], name: str) -> object:
    """JSON for `value`, in which each tensor is a reference to `tensors`."""
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, Tensor) or (isinstance(value, np.ndarray) and value.dtype.kind in "biuf"):
        tensor = value.detach() if isinstance(value, Tensor) else torch.from_numpy(value.copy())
        while name in tensors:
            name += "'"
        tensors[name] = tensor.to("cpu", copy=True, memory_format=torch.contiguous_format)
        return {"tensor" if isinstance(value, Tensor) else "array": name}
    prefix = f"{name}." if name else ""
    if isinstance(value, dict) and all(isinstance(key, str | int) for key in value):
        return {"dict": [[key, _flatten(value[key], tensors, f"{prefix}{key}")] for key in value]}
    if type(value) in (list, tuple):
        assert isinstance(value, list | tuple)
        items = [_flatten(item, tensors, f"{prefix}{index}") for index, item in enumerate(value)]
        return {type(value).__name__: items}
    raise Unsaveable(
        f"{name!r} is a {type(value).__name__}, which cannot be saved without code. Keep tensors, "
        "arrays, numbers, text, and lists or dicts of them, or override state_dict and "
        "load_state_dict."
    )


def _rebuild(layout: Any, tensors: dict[str, Tensor], device: torch.device | str) -> Any:
    match layout:
        case {"tensor": name}:
            return tensors[name].to(device)
        case {"array": name}:
            return tensors[name].numpy()
        case {"dict": pairs}:
            return {key: _rebuild(item, tensors, device) for key, item in pairs}
        case {"list": items}:
            return [_rebuild(item, tensors, device) for item in items]
        case {"tuple": items}:
            return tuple(_rebuild(item, tensors, device) for item in items)
    return layout
