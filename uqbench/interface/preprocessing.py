"""From stored inputs to what a network takes."""

from typing import Any, Literal

import torch
from pydantic import BaseModel, ConfigDict, SerializerFunctionWrapHandler, model_serializer
from torch import Tensor

ResizeMode = Literal["crop", "squash", "pad"]
ValueRange = tuple[float, float]


class Geometry(BaseModel):
    """How an image of any size and colour mode becomes uint8 (height, width, channels)."""

    model_config = ConfigDict(frozen=True)

    height: int
    width: int
    channels: Literal[1, 3]
    resize: ResizeMode = "crop"
    crop_fraction: float = 1.0
    """The central share of the resized side that is kept, which timm calls `crop_pct`."""
    interpolation: Literal["nearest", "bilinear", "bicubic", "lanczos"] = "bilinear"
    value_range: ValueRange | None = None
    """The values that become black and white in images that are not 8-bit. None: their type's."""

    @model_serializer(mode="wrap")
    def _as_released(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """An unset `value_range` is left out, since stored runs know their data by this dump."""
        return {key: value for key, value in dump(self).items() if value is not None}


class Preprocessing(BaseModel):
    """Everything between an input and the network. OoD inputs get the ID data's."""

    model_config = ConfigDict(frozen=True)

    geometry: Geometry | None
    """None for features."""
    mean: tuple[float, ...]
    """Per channel, on a scale from 0 to 1, or per feature."""
    deviation: tuple[float, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        """Of one input as the network takes it: (channels, height, width) or (features,)."""
        if self.geometry is None:
            return (len(self.mean),)
        return (self.geometry.channels, self.geometry.height, self.geometry.width)

    def __str__(self) -> str:
        scale, size = f"mean {list(self.mean)}, deviation {list(self.deviation)}", self.geometry
        if size is None:
            return scale
        kept = f"{size.interpolation}, keeping {size.crop_fraction:g} of the side"
        if size.value_range:
            black, white = size.value_range
            scale = f"values from {black:g} to {white:g}, {scale}"
        return f"{size.resize} to {size.height}×{size.width} ({kept}), {scale}"


class Normaliser:
    """Applies a `Preprocessing` to batches that already have its geometry."""

    def __init__(self, preprocessing: Preprocessing, device: torch.device) -> None:
        scale = 1 if preprocessing.geometry is None else 255
        self.mean = torch.tensor(preprocessing.mean, device=device) * scale
        self.deviation = torch.tensor(preprocessing.deviation, device=device) * scale

    def __call__(self, stored: Tensor) -> Tensor:
        """(batch, height, width, channels) uint8 to channels-last float; features stay flat."""
        inputs = (stored - self.mean).div_(self.deviation).float()
        return inputs.permute(0, 3, 1, 2) if inputs.ndim == 4 else inputs
