"""An exported detector: it predicts a class for each input, and accepts or rejects it."""

import os
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch

from uqbench.data.preprocessing import Normaliser
from uqbench.data.split import inference_batch_size
from uqbench.devices import choose_device, scoring_device
from uqbench.errors import BadInput
from uqbench.inference import InvalidPrediction, evaluating, predict_inputs
from uqbench.method import Method
from uqbench.model import Backbone
from uqbench.plugins import PluginUnusable, Registry, load_registry
from uqbench.saving import load_state
from uqbench.storage import digest, file_digest
from uqbench.userdata.incoming import Incoming
from uqbench.userdata.manifest import MANIFEST, Code, Manifest, read_manifest


class Decision(NamedTuple):
    """One input's row. With an `error` it has no prediction, and is not accepted."""

    path: str
    prediction: str = ""
    confidence: float = np.nan
    uncertainty: float = np.nan
    accepted: bool = False
    error: str = ""


class Detector:
    """Made by `load_detector`."""

    def __init__(
        self, manifest: Manifest, method: Method, encoder: Backbone | None, device: torch.device
    ) -> None:
        self.classes = manifest.classes
        self.threshold = manifest.threshold
        """An input is accepted if its uncertainty is at most this."""
        self.notes: list[str] = []
        """What the latest call ignored, such as stray files in a folder."""
        self._manifest, self._method, self._encoder = manifest, method, encoder
        self._device = device
        self._normalise = Normaliser(manifest.preprocessing, device)

    def predict(self, inputs: Any) -> pd.DataFrame:
        """A row per input, with the columns of `uqbench predict`.

        `inputs` is a path (an image, a folder, a CSV or an npz), a PIL image, an array with one
        input or a batch, a DataFrame of features, or an iterable of paths, images and arrays.
        """
        return pd.DataFrame(self.stream(inputs), columns=Decision._fields)

    def stream(self, inputs: Any) -> Iterator[Decision]:
        """The rows of `predict` one by one, with only a batch of images in memory."""
        preprocessing = self._manifest.preprocessing
        incoming = Incoming(preprocessing, self._manifest.columns)
        self.notes = incoming.notes
        named = incoming.read(inputs)
        while batch := list(islice(named, inference_batch_size(preprocessing.shape))):
            readable = [(path, values) for path, values in batch if not isinstance(values, str)]
            decisions = iter(self._decide(readable) if readable else ())
            for path, values in batch:
                yield Decision(path, error=values) if isinstance(values, str) else next(decisions)

    def _decide(self, batch: list[tuple[str, np.ndarray]]) -> list[Decision]:
        paths, arrays = zip(*batch, strict=True)
        inputs = self._normalise(torch.from_numpy(np.stack(arrays)).to(self._device))
        if self._encoder is not None:
            with evaluating(self._encoder):
                inputs = self._encoder(inputs)
        try:
            answer = predict_inputs(self._method, inputs)
        except InvalidPrediction as error:
            if len(batch) == 1:
                return [Decision(paths[0], error=str(error))]
            # One input that overflows the network must not cost the others their scores.
            return [decision for single in batch for decision in self._decide([single])]
        assert answer.confidence is not None
        columns = (answer.log_probabilities.argmax(dim=1), answer.confidence, answer.uncertainty)
        return [
            Decision(path, self.classes[index], confidence, score, score <= self.threshold)
            for path, index, confidence, score in zip(
                paths, *(column.tolist() for column in columns), strict=True
            )
        ]


def load_detector(
    folder: str | os.PathLike[str],
    plugins: Iterable[Path | str] = (),
    device: str | torch.device | None = None,
) -> Detector:
    """Load what `uqbench export` wrote. It holds no code, so name the plugins that it needs."""
    folder = Path(folder).expanduser()
    plugins = [plugins] if isinstance(plugins, str | Path) else list(plugins)
    manifest = read_manifest(folder)
    place = scoring_device(choose_device(None if device is None else str(device)))
    _require_plugins(manifest.code, load_registry(plugins))
    method = Method.load(_verified(folder, manifest.weights), plugins, place)
    architecture = method._architecture
    assert architecture is not None
    described = (len(manifest.classes), manifest.preprocessing.shape, manifest.encoder is None)
    if described != (architecture.classes, architecture.shape, architecture.frozen_width is None):
        raise BadInput(f"The classes or sizes in {folder / MANIFEST} do not fit its weights.")
    encoder = None
    if manifest.encoder is not None:
        with torch.random.fork_rng(devices=[]):
            encoder = architecture.network()
        encoder.load_state_dict(load_state(_verified(folder, manifest.encoder)))
        encoder.to(place).eval()
    return Detector(manifest, method, encoder, place)


def _verified(folder: Path, name: str) -> Path:
    path = folder / name
    try:
        if path.stem.endswith(file_digest(path)[:16]):
            return path
    except OSError as error:
        raise BadInput(f"Cannot read {path}: {error.strerror}. Copy the whole folder.") from error
    raise BadInput(f"{path} is damaged: it does not match its hash. Copy or export it again.")


def _require_plugins(code: Code, registry: Registry) -> None:
    hashes = dict(code.built_in)
    for name in code.plugins:
        try:
            hashes[name] = registry.sources[registry.method(name)].code
        except PluginUnusable:
            raise
        except BadInput:
            files = f" (the run had {', '.join(code.files)})" if code.files else ""
            raise BadInput(
                f"This detector needs the plugin that defines the method {name!r}{files}. Install "
                "it, or name its file with --plugin, or with `plugins` in Python."
            ) from None
    if code.plugins and code.source is not None:
        parts = list(hashes.values())
        # A pairing's hash is that of its rule's and its host's, either of which may be the plugin.
        if code.source not in ([digest(*parts), digest(*parts[::-1])] if parts[1:] else parts):
            raise BadInput(
                f"The plugin that defines {' and '.join(code.plugins)} differs from the one that "
                "was benchmarked, so the threshold may not hold. Use that version, or run and "
                f'export again. If the edit changes no score, set "source" to null in {MANIFEST}.'
            )
