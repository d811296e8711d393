"""Images as a kind of input. They are stored as uint8 (height, width, channels)."""

import io
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from PIL import Image
from torch import Tensor

from uqbench.inputs.archives import Archive, numeric
from uqbench.inputs.decoded import in_parallel
from uqbench.inputs.folders import Folder
from uqbench.inputs.images import conversion, frames, pictures
from uqbench.inputs.images.arrays import ImageArrays, channels_last
from uqbench.inputs.images.augmentation import augment, resized_crop
from uqbench.inputs.images.corruptions import CORRUPTIONS, corrupted
from uqbench.inputs.images.dead_frames import dead_frames, scene
from uqbench.inputs.images.files import IMAGE_SUFFIXES, ImageFiles, pixels_or_reason
from uqbench.inputs.images.geometry import Geometry
from uqbench.inputs.images.lists import open_list
from uqbench.inputs.images.sheets import open_sheet
from uqbench.inputs.images.sizing import choose_geometry
from uqbench.inputs.kind import Augmentation, InputKind, NetworkInputs, standardised
from uqbench.inputs.reader import Reader, Reading
from uqbench.inputs.sheets import CsvFile
from uqbench.inputs.sketches import mostly_flat, near_images, stored_sketches
from uqbench.inputs.subset import Subset
from uqbench.interface.dataset import Data
from uqbench.messages.errors import BadInput

STATISTICS_BYTES = 2**26
PREVIEW_SIDE = 64


class Images(InputKind):
    noun = "images"
    default_backbone = "small-cnn"
    keys = ("size", "resize", "value_range")
    corruptions = tuple(CORRUPTIONS)

    geometry: Geometry

    @classmethod
    def reader(cls, reading: Reading, content: Any) -> Reader | None:
        if isinstance(content, CsvFile):
            return open_sheet(cls, reading, content)
        if isinstance(content, Archive):
            if not any(map(cls.holds, content.inputs.values())):
                return None
            arrays = {
                split: channels_last(each, str(reading.path)) if cls.holds(each) else each
                for split, each in content.inputs.items()
            }
            return ImageArrays(cls, reading, content, arrays)
        if isinstance(content, Folder):
            # Images often have their annotations beside them, and texts a stray picture.
            if not reading.expected and content.count(".txt") > 10 * content.count(IMAGE_SUFFIXES):
                return None
            return ImageFiles(cls, reading, *content.catalogue(IMAGE_SUFFIXES, cls.noun))
        return open_list(cls, reading) if content.suffix.lower() == ".txt" else None

    @classmethod
    def holds(cls, inputs: np.ndarray) -> bool:
        return inputs.ndim > 2

    def conformed(self, data: Data) -> Data:
        fingerprint = f"{data.inputs_digest()} {self.geometry.model_dump_json()}"
        inputs = conversion.conform_arrays([data.inputs], self.geometry)
        return replace(data, inputs=inputs, fingerprint=fingerprint, hashes=None, sketches=None)

    @classmethod
    def chosen(cls, spec: Any, network: NetworkInputs, train: Reader) -> Self:
        native = train.native_shape()
        return cls(geometry=choose_geometry(spec, network, native, train.is_users_own))

    def warnings(self, spec: Any, network: NetworkInputs, readers: list[Reader]) -> list[str]:
        own = [x for x in readers if isinstance(x, ImageFiles | ImageArrays)]
        surveys = [(each.name, each.survey()) for each in own]
        train = surveys[0][1] if readers[0].is_users_own else None
        warnings = pictures.lost_values(surveys, train, self.geometry)
        if train and network.own and not spec.resize:
            warnings += pictures.lost_edges(*surveys[0], self.geometry, network.name)
        return warnings

    def require_fair(self, inside: Reader, outside: Reader) -> None:
        if self.geometry.resize == "pad":
            pictures.refuse_telling_bars(_survey(inside), _survey(outside), outside.name)

    def learnt(self, spec: Any, network: NetworkInputs, train: Subset | None) -> Self:
        assert train is not None
        usual, channels = None, self.geometry.channels
        if (mean := network.own.get("mean")) and (deviation := network.own.get("std")):
            grey = [float(np.mean(mean))], [float(np.mean(deviation))]
            usual = (mean, deviation) if channels == len(mean) else grey
        learnt = self.scaled(spec, usual, partial(_statistics, train), channels)
        if max(*learnt.mean, *learnt.deviation) > 1:
            raise BadInput("`mean` and `deviation` are on a scale from 0 to 1: divide by 255.")
        return learnt

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.geometry.channels, self.geometry.height, self.geometry.width)

    def normaliser(self, device: torch.device) -> Callable[[Tensor], Tensor]:
        """It gives floats whose channels come last in memory."""
        return partial(_normalised, *self._scale(device))

    def _scale(self, device: torch.device) -> list[Tensor]:
        return [torch.tensor(each, device=device) * 255 for each in (self.mean, self.deviation)]

    def augmented(self, stored: Tensor, augmentation: Augmentation) -> Tensor:
        if augmentation.smallest_crop < 1:
            stored = resized_crop(stored, augmentation.smallest_crop)
        if augmentation.crop_padding or augmentation.flip:
            stored = augment(stored, augmentation.crop_padding, augmentation.flip)
        return stored

    def corrupted(self, subset: Subset, corruption: str, severity: int) -> Subset:
        return corrupted(subset, corruption, severity)

    def __str__(self) -> str:
        size, scale = self.geometry, super().__str__()
        kept = f"{size.interpolation}, keeping {size.crop_fraction:g} of the side"
        if size.value_range:
            black, white = size.value_range
            scale = f"values from {black:g} to {white:g}, {scale}"
        return f"{size.resize} to {size.height}×{size.width} ({kept}), {scale}"

    def near_pairs(self, subsets: list[Subset], classes: np.ndarray) -> np.ndarray:
        return near_images(_sketches(subsets), classes)

    def repeat_by_chance(self, subsets: list[Subset], copies: np.ndarray) -> bool:
        samples = [x.where(np.arange(0, len(x), 1 + len(x) // 100)) for x in subsets]
        return mostly_flat(_sketches(samples))

    def preview(self, subset: Subset, index: int) -> bytes:
        pixels = np.asarray(subset.data.inputs[subset.rows[index]])
        image = Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)
        image.thumbnail((PREVIEW_SIDE, PREVIEW_SIDE))
        image.save(buffer := io.BytesIO(), "PNG")
        return buffer.getvalue()

    def learn_limits(self, train: Subset) -> dict[str, Any] | None:
        limits = frames.learn_limits(train, self.geometry)
        return limits.model_dump() if limits else None

    def limits_from(self, learnt: dict[str, Any] | None) -> frames.FrameLimits | None:
        return frames.FrameLimits(**learnt) if learnt else None

    def faults(self, inputs: Tensor, limits: frames.FrameLimits | None) -> list[tuple[str, Tensor]]:
        if limits is None:
            return []
        mean, deviation = (each[:, None, None] for each in self._scale(inputs.device))
        statistics = frames.frame_statistics((inputs * deviation + mean).round(), self.geometry)
        under = limits.under(statistics)
        return [(frames.SYMPTOMS[x].fault, under[:, at]) for at, x in enumerate(limits.least)]

    def dead_examples(self) -> dict[str, list[np.ndarray]]:
        kinds = dead_frames(self.geometry.height, self.geometry.width).items()
        return {kind: [conversion.conform(x, self.geometry) for x in own] for kind, own in kinds}

    def examples(self, count: int) -> np.ndarray:
        dead, random = [own[-1] for own in self.dead_examples().values()], np.random.default_rng(0)
        live = [scene((320, 240), random) for _ in range(count - len(dead))]
        return np.stack([conversion.conform(each, self.geometry) for each in live] + dead)

    def items_of(self, batch: Any, columns: list[str] | None) -> Iterable[Any]:
        if isinstance(batch, pd.DataFrame):
            raise BadInput("This detector takes images. Pass the DataFrame's column of paths.")
        if batch.ndim < 3 or (batch.ndim == 3 and batch.shape[2] in (1, 3, 4)):
            return batch[None]
        if batch.ndim == 3 and len(batch) == 3 == self.geometry.channels:
            raise BadInput(
                f"An array of shape {batch.shape} may be one colour image or three grey ones. "
                "Pass [array] for one, or list(array) for three."
            )
        return batch

    def from_memory(self, item: Any) -> np.ndarray | str:
        if hasattr(item, "read"):
            return pixels_or_reason(item, self.geometry)
        if isinstance(item, Image.Image):
            try:
                return conversion.conform(item, self.geometry)
            except (OSError, ValueError, SyntaxError) as error:  # Pillow decodes only now.
                return str(error)
        if (array := np.asarray(item)).ndim not in (2, 3):
            raise BadInput(f"An image is (H, W) or (H, W, C), not of shape {array.shape}.")
        batch = channels_last(numeric(array[None], "The input"), "The input")
        return conversion.conform_pixels(batch[0], self.geometry)

    def from_files(self, files: list[Path]) -> Iterator[np.ndarray | str]:
        read = partial(pixels_or_reason, geometry=self.geometry)
        # A live source's frames come singly, and need neither threads nor a progress bar.
        return in_parallel(read, files, "Predicting") if files[1:] else map(read, files)


def _sketches(subsets: list[Subset]) -> np.ndarray:
    sketches: list[np.ndarray] = []
    for each in subsets:
        kept = each.data.sketches
        sketches += map(stored_sketches, each.chunks()) if kept is None else [kept[each.rows]]
    return np.vstack(sketches)


def _survey(reader: Reader) -> pictures.Survey:
    if isinstance(reader, ImageFiles | ImageArrays):
        return reader.survey()
    return pictures.Survey([reader.native_shape()] * pictures.SAMPLED_VALUES)


def _normalised(mean: Tensor, deviation: Tensor, stored: Tensor) -> Tensor:
    return standardised(mean, deviation, stored).permute(0, 3, 1, 2)


def _statistics(train: Subset) -> tuple[np.ndarray, np.ndarray]:
    """Per channel. Of many images, an evenly spaced sample is enough."""
    inputs = train.data.inputs
    every = math.ceil(len(train) * inputs[0].nbytes / STATISTICS_BYTES)
    counts = np.zeros((inputs.shape[-1], 256))
    for chunk in train.where(np.arange(0, len(train), every)).chunks():
        counts += [np.bincount(chunk[..., c].ravel(), minlength=256) for c in range(len(counts))]
    levels, weights = np.arange(256) / 255, counts / counts.sum(axis=1, keepdims=True)
    mean = (weights * levels).sum(axis=1)
    return mean, np.sqrt((weights * (levels - mean[:, None]) ** 2).sum(axis=1))
