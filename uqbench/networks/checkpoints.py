"""Reads a classifier that the user trained, without running anything in its file."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from torch import Tensor, nn

from uqbench.inputs.tables import some
from uqbench.messages.errors import BadInput
from uqbench.networks.weight_files import read_weights

# In timm's order of preference: averaged weights are the ones that its trainer validates.
_ENTRIES = (
    "state_dict_ema", "model_ema", "state_dict", "model_state_dict", "model_state", "model", "net",
)  # fmt: skip
_BESIDE = re.compile(r"[^.]*(loss|criterion|metric|class_weight|pos_weight)", re.IGNORECASE)
# `torch.compile` and `DataParallel` may have wrapped the whole network, or any part of it.
_WRAPPERS = re.compile(r"(?<![^.])(?:module|_orig_mod)\.")


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    weights: dict[str, Tensor]
    description: str
    """Which of the file's weights these are."""

    def tensor(self, key: str) -> Tensor | None:
        """The one of that name, under whatever prefix."""
        ending = f".{_WRAPPERS.sub('', key)}"
        names = (name for name in self.weights if f".{name}".endswith(ending))
        return self.weights.get(min(names, key=len, default=""))


def read_checkpoint(path: Path, name: str = "") -> Checkpoint:
    """Read safetensors, a state dict, or a trainer's file or folder with one, known as `name`."""
    content = read_weights(path)
    entry = None
    if isinstance(content, Mapping):
        entry = next((key for key in _ENTRIES if _is_state_dict(content.get(key))), None)
    state = content[entry] if entry else content
    if not _is_state_dict(state):
        found = some(list(content)) if isinstance(content, Mapping) else type(content).__name__
        raise BadInput(
            f"{path} holds no state dict, only {found or 'nothing'}. "
            "Save one with torch.save(model.state_dict(), FILE)."
        )
    # PyTorch's AveragedModel adds a counter of its own.
    weights = {_WRAPPERS.sub("", key): value for key, value in state.items() if key != "n_averaged"}
    if len(weights) < len(state) - ("n_averaged" in state):
        raise BadInput(
            f"{path} has keys that differ only by `module.` or `_orig_mod.`, so it seems to hold "
            "several networks. Save the one that you mean alone."
        )
    if broken := [key for key, value in weights.items() if value.isnan().any()]:
        raise BadInput(f"{path} has NaN weights in {some(broken, 3)}: its training diverged.")
    description = f"the weights in {name or path.name}"
    if entry:
        kind = "averaged (EMA) weights" if entry.endswith("ema") else "weights"
        description = f"the {kind} under {entry!r} in {name or path.name}"
        if isinstance(content.get("epoch"), int):
            description += f", from epoch {content['epoch']}"
    return Checkpoint(path, weights, description)


def _is_state_dict(content: object) -> bool:
    return (
        isinstance(content, Mapping)
        and bool(content)
        and all(isinstance(key, str) and isinstance(item, Tensor) for key, item in content.items())
    )


def load_into(network: nn.Module, checkpoint: Checkpoint) -> str:
    """Load every weight and say which, or change nothing and name all that does not fit."""
    state = network.state_dict(keep_vars=True)
    wanted = {_WRAPPERS.sub("", key): value for key, value in state.items()}
    weights, left_out = _unwrapped(checkpoint.weights, wanted)
    # Old files lack BatchNorm's step counter, which has no effect on predictions.
    counters = {key: value for key, value in wanted.items() if key.endswith("num_batches_tracked")}
    # A safetensors file holds a weight that layers share under one of its names.
    shared = {id(wanted[key]): value for key, value in weights.items() if key in wanted}
    weights = counters | {k: shared[id(v)] for k, v in wanted.items() if id(v) in shared} | weights
    problems = []
    if missing := [key for key in wanted if key not in weights]:
        problems.append(f"It lacks {some(missing, 5)}.")
    if unexpected := [key for key in weights if key not in wanted]:
        problems.append(f"The backbone has no place for {some(unexpected, 5)}.")
    shapes = [
        f"{key} is {tuple(weights[key].shape)} in the file and {tuple(value.shape)} in the backbone"
        for key, value in wanted.items()
        if key in weights and weights[key].shape != value.shape
    ]
    if shapes:
        more = f", and {len(shapes) - 5} more shapes differ" if shapes[5:] else ""
        problems.append(f"{'; '.join(shapes[:5])}{more}.")
    if any("pos_embed" in each for each in shapes):
        problems.append("It was made for another image size. Pass that size, as in --size 224.")
    if problems:
        raise BadInput("\n  ".join([f"{checkpoint.path} does not fit the backbone:", *problems]))
    network.load_state_dict({key: weights[_WRAPPERS.sub("", key)] for key in state}, strict=True)
    return checkpoint.description + (f", leaving out {some(left_out, 4)}" if left_out else "")


def _unwrapped(
    weights: dict[str, Tensor], wanted: Mapping[str, Tensor]
) -> tuple[dict[str, Tensor], list[str]]:
    """The network's part of a wrapper's weights, such as "model." of Lightning's, and the rest."""
    found: Counter[str] = Counter()
    for key in weights:
        starts = [0, *(dot.end() for dot in re.finditer(r"\.", key))]
        found.update(key[:start] for start in starts if key[start:] in wanted)
    fitting = [prefix for prefix, count in found.items() if count == max(found.values())] or [""]
    usual = [prefix for prefix in fitting if prefix in ("", "model.", "net.")]
    if fitting[1:] and len(usual) != 1:
        raise BadInput(
            f"The checkpoint holds several networks that fit, under {some(fitting)}. Save the one "
            "that you mean alone."
        )
    prefix, parts = (usual or fitting)[0], {key.partition(".")[0] for key in wanted}

    def belongs(key: str) -> bool:
        # Any other stranger beside the network's own layers may be a layer that it lacks.
        inner = key.removeprefix(prefix)
        return key.startswith(prefix) and (
            inner.partition(".")[0] in parts or not _BESIDE.match(inner)
        )

    inner = {key.removeprefix(prefix): value for key, value in weights.items() if belongs(key)}
    return inner, [key for key in weights if not belongs(key)]
