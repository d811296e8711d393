"""A benchmark's network by name, from whichever family has it."""

import sys
from importlib.metadata import version
from pathlib import Path
from types import ModuleType

from pydantic import BaseModel, ConfigDict, Field
from torch import nn

from uqbench.inputs.text.tokens import Tokeniser
from uqbench.interface.model import Backbone
from uqbench.networks import own_files
from uqbench.networks.adapters import as_backbone
from uqbench.networks.built_in import BUILT_IN, Shape
from uqbench.networks.hub import building
from uqbench.networks.hub.description import HubModel
from uqbench.networks.published import CLASSIFIERS
from uqbench.store.cache import Cache
from uqbench.store.variants import current_key

NAMES = (*BUILT_IN, *CLASSIFIERS)


def timm_models() -> ModuleType:
    from uqbench.networks import timm_models  # which takes seconds

    return timm_models


def replaced_networks() -> dict[str, str]:
    """By the name of a built-in network, the file of the plugin that registered it with timm."""
    names = [name for name in NAMES if "timm" in sys.modules and sys.modules["timm"].is_model(name)]
    return {name: timm_models().defined_in(name) for name in names}


def is_own(name: str) -> bool:
    return name in NAMES and name not in replaced_networks()


class Architecture(BaseModel):
    """Enough to rebuild a benchmark's network, without its weights."""

    model_config = ConfigDict(frozen=True)

    name: str
    shape: Shape
    classes: int
    frozen_width: int | None = None
    """Set when the network is a frozen encoder, whose features are the methods' inputs."""
    pretrained: bool = Field(default=False, exclude=True)
    """Whether training starts from published weights. Trained ones are rebuilt without them."""
    source: str | None = None
    """The hash of that file's code, where the name is "nets.py:name"."""
    file: Path | None = Field(default=None, exclude=True)
    """Where the file is. This is never stored, so that no stored file can name code to run."""
    hub: HubModel | None = None
    """Set where the name is "hf:NAME"."""
    folder: Path | None = Field(default=None, exclude=True)
    """Where its published weights are."""

    @property
    def from_timm(self) -> bool:
        return self.file is None and self.hub is None and not is_own(self.name)

    @property
    def tokeniser(self) -> Tokeniser | None:
        return self.hub.tokeniser if self.hub else None

    def whole(self, classes: int) -> nn.Module:
        """The classifier as its makers wrote it, which is what their checkpoints fit."""
        if self.file is not None:
            return own_files.create(self.file, self.name, classes)
        if self.from_timm:
            return timm_models().create(self.name, self.shape, classes)
        return CLASSIFIERS[self.name](self.shape[0], classes)

    def network(self, pretrained: bool = False) -> Backbone:
        if self.hub is not None:
            folder = self.folder if pretrained else None
            return building.backbone(self.hub, self.name, self.shape, folder)
        if self.from_timm:
            return timm_models().backbone(self.name, self.shape, pretrained)
        if self.name in BUILT_IN:
            return BUILT_IN[self.name](self.shape)
        return as_backbone(self.whole(self.classes), self.shape, self.name)

    def backbone(self, pretrained: bool = False) -> Backbone:
        """The part that a method builds on and trains."""
        if self.frozen_width is None:
            backbone = self.network(pretrained)
            backbone.shape = backbone.shape or self.shape
        else:
            backbone = Backbone(nn.Identity(), self.frozen_width)
            backbone.frozen, backbone.shape = True, (self.frozen_width,)
        backbone.pretrained = self.pretrained
        return backbone

    def code(self, cache: Cache) -> str:
        """What identifies the network's code, where that is not uqbench's own."""
        if self.file is not None:
            return current_key(own_files.code_of(self.file), cache)
        if self.hub is not None:
            return f"transformers {version('transformers')}"
        return timm_models().source(self.name, cache) if self.from_timm else ""
