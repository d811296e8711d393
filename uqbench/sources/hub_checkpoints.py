"""Hugging Face classifiers that the user trained: one folder for each seed."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from uqbench.experiment.prepared import Prepared
from uqbench.networks.hub import building
from uqbench.sources.checkpoints import Checkpoints


class HubCheckpoints(Checkpoints):
    @classmethod
    def serves(cls, prepared: Prepared) -> bool:
        return super().serves(prepared) and prepared.network.hub is not None

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.lacks["training"] = (
            "It trains networks of its own, and a checkpoint is not trained. For that, name the "
            "model in --backbone, with --fine-tune."
        )

    def _read(self, seed: int) -> tuple[dict[str, Any], str]:
        own, folder = self.architecture, self._paths[seed]
        assert own.hub is not None
        name = self._shown(seed) if self._paths[1:] else own.name
        with torch.random.fork_rng(devices=[]):
            model = building.classifier(own.hub, name, own.shape, folder, own.classes)
        if own.hub.tokeniser and not building.takes_embeddings(model.backbone, own.hub):
            self.lacks["inputs"] = "It moves the words' embeddings, which this model cannot take."
        weights = {key: value.contiguous() for key, value in model.state_dict().items()}
        return weights, f"the weights in {name}"

    def _confirm(self, seed: int, path: Path, inputs: Tensor) -> None:
        """It was set beside the whole model as it was read."""
