"""The pictures inside the page: the figures, and the inputs at the extremes."""

import base64
import io
from dataclasses import dataclass
from functools import cache

import numpy as np
from PIL import Image

from uqbench.report.view import View
from uqbench.runs.run import THUMBNAILS_PER_SET

_THUMBNAIL_SIDE = 64


@dataclass(frozen=True)
class Picture:
    address: str | None
    """A data: address, or None for an input whose image the run does not hold."""
    about: str
    width: int = 0
    height: int = 0
    text: str | None = None


def embedded(png: bytes, about: str) -> Picture:
    with Image.open(io.BytesIO(png), formats=["PNG"]) as image:
        return Picture(
            f"data:image/png;base64,{base64.b64encode(png).decode()}", about, *image.size
        )


def extremes(view: View) -> dict[str, dict[str, list[Picture]]]:
    """By heading and method: the first seed's most trusted OoD or least trusted ID inputs."""
    table = view.run.rows("thumbnails", view.name)
    if not len(table):
        return {}
    rows = table[["dataset", "index", "png", "text"]].itertuples(index=False)
    stored = {(name, at): png if isinstance(png, bytes) else text for name, at, png, text in rows}
    scores = view.scores
    keys = list(zip(scores.inputs["dataset"], scores.inputs["index"], strict=True))
    missing = np.array([key not in stored for key in keys])

    @cache
    def picture(position: int) -> Picture:
        row = scores.inputs.iloc[position]
        about = row["id"] if row["is_ood"] else f"{row['id']} ({view.record.classes[row['label']]})"
        if isinstance(shown := stored.get(keys[position]), bytes):
            return Picture(_thumbnail(shown), about)
        return Picture(None, about, text=shown)

    sets = {f"Most trusted in {name}": (scores.outside[name], 1) for name in view.ood}
    sets[f"Least trusted in {view.record.train} (ID)"] = (scores.inside, -1)
    found: dict[str, dict[str, list[Picture]]] = {heading: {} for heading in sets}
    for heading, (positions, sign) in sets.items():
        for label, method in scores.methods.items():
            # Among equal scores, those with an image come first.
            order = np.lexsort((missing[positions], sign * method.uncertainty[0, positions]))
            found[heading][label] = [picture(at) for at in positions[order[:THUMBNAILS_PER_SET]]]
    return found


def _thumbnail(png: bytes) -> str:
    with Image.open(io.BytesIO(png), formats=["PNG"]) as stored:
        image = stored.convert("L" if stored.mode == "L" else "RGB")
    image.thumbnail((_THUMBNAIL_SIDE, _THUMBNAIL_SIDE))
    return min(_address(image, "png"), _address(image, "jpeg", quality=88), key=len)


def _address(image: Image.Image, kind: str, **options: int) -> str:
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return f"data:image/{kind};base64,{base64.b64encode(buffer.getvalue()).decode()}"
