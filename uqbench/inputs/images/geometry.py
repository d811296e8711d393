"""The size and the colours to which a benchmark brings its images."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, SerializerFunctionWrapHandler, model_serializer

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
