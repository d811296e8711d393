"""`detector.json`: all that an exported detector holds besides its weights."""

import json
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, FiniteFloat, StringConstraints, ValidationError

from uqbench.data.preprocessing import Preprocessing
from uqbench.errors import BadInput

FORMAT_VERSION = 1
MANIFEST = "detector.json"

WeightsName = Annotated[str, StringConstraints(pattern=r"^[a-z]+-[0-9a-f]{16}\.safetensors$")]
"""Ends in the start of the file's SHA-256, so weights of another export cannot pass for these."""


class Code(BaseModel):
    """The code that the detector needs and does not hold."""

    built_in: dict[str, str]
    """The source hash of each built-in method that it uses."""
    plugins: list[str]
    """The names of the other methods."""
    files: list[str]
    """The names of the plugin files that the run was given."""
    source: str | None
    """The method's source hash in the run, which plugins must reproduce unless it is null."""


class Manifest(BaseModel):
    format: int = FORMAT_VERSION
    method: str
    benchmark: str
    seed: int
    backbone: str
    classes: list[str]
    columns: list[str] | None
    """The names of the features, if a table gave them."""
    preprocessing: Preprocessing
    keep: float
    threshold: FiniteFloat
    """An input is accepted if its uncertainty is at most this."""
    weights: WeightsName
    encoder: WeightsName | None
    """The weights of a frozen backbone."""
    code: Code
    versions: dict[str, str]


def read_manifest(folder: Path) -> Manifest:
    path = folder / MANIFEST
    if not path.is_file():
        raise BadInput(f"{folder} has no {MANIFEST}. Make a detector with `uqbench export`.")
    try:
        content = json.loads(path.read_text("utf-8-sig"))
        version = content.get("format") if isinstance(content, dict) else None
        if version == FORMAT_VERSION:
            return Manifest.model_validate(content)
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"]))
        raise BadInput(f"{path} is damaged at {where}: {first['msg']}.") from error
    except (OSError, ValueError) as error:
        raise BadInput(f"Cannot read {path}: {error}.") from error
    raise BadInput(f"{path} has format {version}, and this uqbench reads format {FORMAT_VERSION}.")
