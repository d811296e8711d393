"""Frames such as a failing camera gives, to try a detector on."""

import io
from collections.abc import Callable

import numpy as np
from PIL import Image, ImageDraw, ImageFilter


def scene(size: tuple[int, int], random: np.random.Generator) -> Image.Image:
    """Overlapping discs of all sizes, whose statistics resemble a photograph's."""
    image = Image.new("RGB", size, tuple(random.integers(40, 216, 3).tolist()))
    draw = ImageDraw.Draw(image)
    for radius in np.geomspace(0.4, 0.02, 60) * min(size):
        x, y = random.uniform(0, size)
        colour = tuple(random.integers(40, 256, 3).tolist())
        draw.ellipse((x - radius, y - radius, x + radius, y + radius), colour)
    return image


def as_image(values: np.ndarray) -> Image.Image:
    return Image.fromarray(np.rint(values).clip(0, 255).astype(np.uint8))


def grainy(image: Image.Image, deviation: float, random: np.random.Generator) -> Image.Image:
    """With a sensor's noise, which is grey or coloured."""
    shape = (image.height, image.width, random.choice([1, 3]))
    return as_image(np.asarray(image) + deviation * random.standard_normal(shape, np.float32))


def compressed(image: Image.Image, quality: int) -> Image.Image:
    file = io.BytesIO()
    image.save(file, "JPEG", quality=quality)
    return Image.open(file)


def _flat(photo: Image.Image, random: np.random.Generator) -> Image.Image:
    return Image.new("RGB", photo.size, tuple(random.integers(0, 256, 3).tolist()))


def _flat_and_grainy(photo: Image.Image, random: np.random.Generator) -> Image.Image:
    return grainy(_flat(photo, random), random.uniform(1, 10), random)


def _overexposed(photo: Image.Image, random: np.random.Generator) -> Image.Image:
    """So that only the darkest 1% to 10% of the values are not white."""
    pixels = np.asarray(photo) + 1.0
    return as_image(pixels * 255 / np.quantile(pixels, random.uniform(0.01, 0.1)))


def _noise_shape(photo: Image.Image, random: np.random.Generator) -> tuple[int, ...]:
    return (photo.height, photo.width, 3)[: random.integers(2, 4)]  # grey or colour


def _blurred(photo: Image.Image, random: np.random.Generator) -> Image.Image:
    return photo.filter(ImageFilter.GaussianBlur(random.uniform(0.04, 0.1) * min(photo.size)))


FAILURES: dict[str, Callable[[Image.Image, np.random.Generator], Image.Image]] = {
    "black": lambda photo, random: Image.new("RGB", photo.size, "black"),
    "white": lambda photo, random: Image.new("RGB", photo.size, "white"),
    "flat colour": _flat,
    "flat with sensor noise": _flat_and_grainy,
    "flat with JPEG artefacts": lambda photo, random: compressed(
        _flat_and_grainy(photo, random), int(random.integers(20, 90))
    ),
    "overexposed": _overexposed,
    "uniform noise": lambda photo, random: as_image(
        random.uniform(0, 255, _noise_shape(photo, random))
    ),
    "Gaussian noise": lambda photo, random: as_image(
        random.normal(128, random.uniform(20, 80), _noise_shape(photo, random))
    ),
    "blurred": _blurred,
    "blurred with sensor noise": lambda photo, random: compressed(
        grainy(_blurred(photo, random), 2, random), 85
    ),
}
"""What becomes of a photo under each kind of failure."""


def dead_frames(height: int, width: int) -> dict[str, list[Image.Image]]:
    """Of each kind, one at this size and one from a camera with more pixels and another shape."""
    random = np.random.default_rng(0)
    photos = [scene(size, random) for size in ((width, height), (640, 480))]
    return {kind: [fail(photo, random) for photo in photos] for kind, fail in FAILURES.items()}
