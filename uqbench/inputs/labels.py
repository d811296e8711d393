"""When two labels are one class."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable
from decimal import Decimal

import numpy as np

from uqbench.inputs.tables import some
from uqbench.messages.errors import BadInput

# As pandas, a spreadsheet or numpy.savetxt writes a float. "1,000" may be a thousand.
_FLOAT = re.compile(r"-?(?:0|[1-9][0-9]{0,17})(?:\.[0-9]{1,30}(?:[eE][+-]?[0-9]{1,2})?|,00?)")


def class_key(label: str) -> str:
    """`1.0` is `1`, since one empty cell makes floats of a column. `007` is not `7`."""
    if _FLOAT.fullmatch(label) and (number := Decimal(label.replace(",", "."))) == int(number):
        return str(int(number))
    # macOS stores accents in file names apart from their letters.
    return unicodedata.normalize("NFC", label)


def speller(known: Iterable[str]) -> Callable[[str], str]:
    """Gives a label the first spelling that its class has among the `known`, if it has one.

    "Cat" is the known "cat", unless letter case tells two of the known apart, as it does letters.
    """
    exact: dict[str, str] = {}
    for name in known:
        exact.setdefault(class_key(name), name)
    cases = Counter(key.casefold() for key in exact)
    folded = {key.casefold(): name for key, name in exact.items() if cases[key.casefold()] == 1}

    def spelt(label: str) -> str:
        key = class_key(label)
        return exact.get(key, folded.get(key.casefold(), label))

    return spelt


def renumbered(labels: np.ndarray, theirs: list[str], ours: list[str], name: str) -> np.ndarray:
    """Labels that count through their classes, as positions among ours. They meet by name."""
    position, spelt = {x: at for at, x in enumerate(ours)}, list(map(speller(ours), theirs))
    occurring = [spelt[label] for label in np.unique(labels)]
    if strangers := [each for each in occurring if each not in position]:
        absent = sorted({*ours} - {*occurring})
        raise BadInput(
            f"{name} has classes that the training data lacks: {some(strangers, 12)}."
            f"{f' It has none of {some(absent, 12)}.' if absent else ''} Other classes belong "
            "under `ood`."
        )
    return np.array([position.get(each, -1) for each in spelt])[labels]


def checked_labels(labels: np.ndarray, classes: int, where: str) -> np.ndarray:
    """The labels as int64, if each is the position of one of the logits."""
    numeric = labels.dtype.kind in "biuf"
    strangers = labels[~np.isin(labels, np.arange(classes))] if numeric else labels
    if strangers.size:
        raise BadInput(
            f"{where} has the label {strangers.ravel().tolist()[0]!r}, but with {classes} logits "
            f"a label must be a logit's position, from 0 to {classes - 1}."
        )
    return labels.astype(np.int64)
