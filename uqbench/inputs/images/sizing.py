"""The size and the crop that suit a network and its images."""

from typing import Any

from uqbench.inputs.images.geometry import Geometry
from uqbench.inputs.kind import NetworkInputs

LARGEST_DEFAULT_SIDE = 64  # for the built-in networks, which are made for small images


def choose_geometry(
    spec: Any, network: NetworkInputs, native: tuple[int, ...], users_files: bool
) -> Geometry:
    """The `users_files` are kept whole, unless the network or the suite has a crop."""
    own, largest = network.own, network.largest_side or LARGEST_DEFAULT_SIDE
    own_resize = {"squash": "squash", "border": "pad"}.get(own.get("crop_mode", ""), "crop")
    # Not "pad": its bars would give away every OoD image of another shape.
    whole = users_files and not (own or spec.resize or spec.crop_fraction)
    resize = "squash" if whole else spec.resize or own_resize
    if own:
        channels, height, width = own["input_size"]
    else:
        height, width, channels = native
        if max(height, width) > largest:
            # A network from a file may take only the size that a crop would give it.
            shorter = largest if whole and not network.file else min(height, width)
            height = width = min(shorter, largest)
    height, width = spec.size or height, spec.size or width
    return Geometry.model_validate(
        {
            "height": height,
            "width": width,
            "channels": network.channels or channels,
            "resize": resize,
            "crop_fraction": spec.crop_fraction
            or (own.get("crop_pct", 1.0) if resize == own_resize else 1.0),
            "interpolation": spec.interpolation or own.get("interpolation", "bilinear"),
            "value_range": spec.value_range,
        }
    )
