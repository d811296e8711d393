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

from uqbench.messages.errors import BadInput
from uqbench.store import mapped
from uqbench.store.files import replacing, write_bytes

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
    if not any(map(_is_large, tensors.values())):
        write_bytes(path, safetensors.torch.save(tensors, metadata))
        return
    with replacing(path) as partial:
        partial.touch()
        mode = partial.stat().st_mode
        try:
            safetensors.torch.save_file(tensors, partial, metadata)
        except SafetensorError as error:
            raise OSError(f"Cannot write {path}: {error}") from error
        partial.chmod(mode)  # safetensors would hide it from others who share the cache


def _is_large(tensor: Tensor) -> bool:
    return tensor.nbytes > mapped.LARGE_BYTES


def load_state(path: Path, device: torch.device | str = "cpu") -> Any:
    try:
        with safe_open(path, "pt") as file:
            version, _, rest = (file.metadata() or {}).get("uqbench", "").partition(" ")
            views = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
            # These map a file that may be overwritten, which only the large ones have to risk.
            tensors = {name: x if _is_large(x) else x.clone() for name, x in views.items()}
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
        checksum.update(mapped.bytes_of(tensor))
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
        alone = _is_large(tensor) and tensor.is_cpu and tensor.is_contiguous()
        alone = alone and not any(_same_memory(tensor, other) for other in tensors.values())
        layout = torch.contiguous_format
        tensors[name] = tensor if alone else tensor.to("cpu", copy=True, memory_format=layout)
        kind = {"tensor" if isinstance(value, Tensor) else "array": name}
        if tensor.is_contiguous() or not isinstance(value, Tensor):
            return kind
        # A product's last bits depend on the order of its factors in memory, so that is kept.
        return kind | {"order": sorted(range(tensor.ndim), key=lambda axis: -tensor.stride()[axis])}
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


def _same_memory(first: Tensor, second: Tensor) -> bool:
    return first.untyped_storage().data_ptr() == second.untyped_storage().data_ptr()


def _rebuild(layout: Any, tensors: dict[str, Tensor], device: torch.device | str) -> Any:
    match layout:
        case {"tensor": name, "order": order}:
            laid_out = tensors[name].permute(order).contiguous()
            return laid_out.permute(np.argsort(order).tolist()).to(device)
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
