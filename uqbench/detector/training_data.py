"""What of its training data a detector holds, which matters to whoever hands its folder on.

No method has to declare it. It is read from the shapes of what the method stores, and where those
leave a doubt, an array is named rather than passed over.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from pydantic import BaseModel
from torch import Tensor

from uqbench.plugins.saved import SavedMethod

PADDING = 64
"""A method may add fewer rows than this, to fill a last block."""
EXTRA_COLUMNS = 2
"""It may keep a label or a length beside each input's features."""
_OF_LAYERS = ("weight", "bias", "running_mean", "running_var", "original")

Shape = tuple[int, ...]


class TrainingData(BaseModel):
    summary: str
    per_input: dict[str, list[int]] = {}
    """By name, the shape of each stored array that has an entry for single inputs."""


def training_data_in(
    saved: SavedMethod, input_shape: Shape, counts: Mapping[str, int]
) -> TrainingData:
    """`counts` are the sizes of the run's splits, as far as they are known."""
    fitted_on = [counts.get(name, 0) for name in ("train", "validation")]
    sizes = sorted({*fitted_on, sum(fitted_on)} - {0})
    weights = dict(_arrays(saved.models, "models"))
    widths = {size for shape in weights.values() for size in shape}
    layers = {x for name, shape in weights.items() if name.endswith(_OF_LAYERS) for x in shape}
    row_widths = {
        x + more for x in (*widths, int(np.prod(input_shape))) for more in range(EXTRA_COLUMNS + 1)
    }

    def is_per_input(shape: Shape) -> bool:
        unexplained = [x for x in shape if x not in layers]
        if any(x in sizes for x in unexplained):
            return True
        is_rows = shape[1:] == input_shape or (len(shape) == 2 and shape[1] in row_widths)
        if not (shape[1:] and is_rows):
            return False
        # A number that the network does not explain, as it does that of the classes, is a sample's.
        if not {shape[0], shape[0] - 1} & widths:
            return shape[0] != shape[-1]
        # There may be as many inputs as a layer has units.
        padded = shape[1] not in widths and any(0 <= shape[0] - x < PADDING for x in sizes)
        return shape[0] >= PADDING and (shape[0] in sizes or padded)

    found = {name: x for name, x in _arrays(saved.fitted, "") if is_per_input(x)}
    # A network may keep inputs in a buffer. Its other arrays have sizes of their own.
    found |= {name: x for name, x in weights.items() if x and x[0] in {*sizes} - layers}
    learnt = "weights and statistics that were learnt from it, and the names of its classes"
    if not found:
        return TrainingData(
            summary=f"Of the training data it holds {learnt}, but no array of rows."
        )
    listed = [f"`{name}` ({' × '.join(f'{x:,}' for x in shape)})" for name, shape in found.items()]
    arrays = ", ".join(listed[:3]) + (f" and {len(listed) - 3:,} more" if listed[3:] else "")
    return TrainingData(
        summary=f"It holds training data: the rows of {arrays} are single training inputs, or "
        "features from which those may be recovered. Share the folder only with people who may "
        "see that data.",
        per_input={name: list(shape) for name, shape in found.items()},
    )


def _arrays(value: Any, name: str) -> Iterator[tuple[str, Shape]]:
    """A list of numbers or of single rows counts as the array that it would make."""
    if isinstance(value, Tensor | np.ndarray):
        yield name, tuple(value.shape)
    elif isinstance(value, int | float):
        yield name, ()
    elif isinstance(value, dict | list | tuple):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        inner = [x for key, item in items for x in _arrays(item, f"{name}.{key}".lstrip("."))]
        shapes = {shape for _, shape in inner}
        if name and len(inner) == len(value) and len(shapes) == 1 and len(min(shapes)) < 2:
            many = len(value) >= PADDING or min(shapes) == ()
            yield from [(name, (len(value), *min(shapes)))] if many else inner
        else:
            yield from inner
