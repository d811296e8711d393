"""Texts as a kind of input. They are stored as rows of tokens, beside the texts themselves."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from pydantic import Field, NonNegativeInt, PositiveInt
from torch import Tensor

from uqbench.inputs import tables
from uqbench.inputs.folders import Folder
from uqbench.inputs.kind import EMPTY, InputKind, NetworkInputs
from uqbench.inputs.reader import Reader, Reading
from uqbench.inputs.sheets import CsvFile
from uqbench.inputs.subset import Subset
from uqbench.inputs.text import readers
from uqbench.inputs.text.likeness import near_texts
from uqbench.inputs.text.tokens import Tokeniser, hashes_of, lengths_of, why_unreadable
from uqbench.interface.dataset import Data
from uqbench.interface.positions import PADDING
from uqbench.messages.errors import BadInput
from uqbench.messages.flags import spelt

PREVIEW_CHARACTERS = 200
_CHARACTERS_PER_TOKEN = 6  # at most, in ordinary text
_MANY_UNKNOWN = 0.05
_TRIAL = "Please tell me when the next train leaves, and what 2 tickets to the coast will cost. "


class Texts(InputKind):
    noun = "texts"
    default_backbone = "hf:sentence-transformers/all-MiniLM-L6-v2"
    keys = ("text", "prefix")
    dead = "Empty texts are rejected whatever their uncertainty, which is not counted above."

    geometry: None = None
    length: PositiveInt
    """The number of tokens to which texts are cut."""
    empty_length: NonNegativeInt
    """The number of tokens that the tokenizer and the prefix give even an empty text."""
    prefix: str = ""
    column: str | None = None
    """None if the training texts were files."""
    own_tokeniser: Tokeniser | None = Field(default=None, exclude=True, repr=False)
    """It is stored with the network."""

    @classmethod
    def reader(cls, reading: Reading, content: Any) -> Reader | None:
        if reading.expected not in (None, cls):
            return None
        if isinstance(content, CsvFile):
            return readers.open_sheet(cls, reading, content)
        if isinstance(content, Folder):
            return readers.TextFiles(cls, reading, content) if content.count(".txt") else None
        is_lines = isinstance(content, Path) and content.suffix.lower() == readers.SUFFIX
        return readers.open_lines(cls, reading) if is_lines else None

    @classmethod
    def holds(cls, inputs: np.ndarray) -> bool:
        return inputs.ndim == 1

    def conformed(self, data: Data) -> Data:
        readers.require_few_enough(len(data.inputs), "A split")
        rows = self.tokeniser.rows(texts := data.inputs.astype(object))
        return replace(data, inputs=rows, texts=texts, hashes=hashes_of(rows), fingerprint=None)

    @classmethod
    def chosen(cls, spec: Any, network: NetworkInputs, train: Reader) -> Self:
        for key in (key for key in ("mean", "deviation") if getattr(spec, key)):
            raise BadInput(f"Texts have no `{key}`. Leave out {spelt(key)}.")
        tokeniser = network.tokeniser
        return cls(
            length=tokeniser.length,
            empty_length=int(lengths_of(tokeniser.rows([""]))[0]),
            prefix=tokeniser.prefix,
            column=train.text_column,
            own_tokeniser=tokeniser,
        )

    def with_tokeniser(self, tokeniser: Any) -> Self:
        return self.model_copy(update={"own_tokeniser": tokeniser})

    @property
    def tokeniser(self) -> Tokeniser:
        assert self.own_tokeniser is not None
        return self.own_tokeniser

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.length,)

    def normaliser(self, device: torch.device) -> Callable[[Tensor], Tensor]:
        """It gives tokens, as far as the batch's longest text goes."""
        return lambda stored: stored[:, : max(1, int((stored != PADDING).any(dim=0).sum()))].long()

    def lengths(self, stored: np.ndarray) -> np.ndarray:
        return lengths_of(stored)

    def __str__(self) -> str:
        prefix = f", after the prefix {self.prefix!r}" * bool(self.prefix)
        return f"the model's own tokenizer, up to {self.length} tokens{prefix}"

    def notes(self, sets: Mapping[str, Subset]) -> list[str]:
        cut, empty, unknown = [], [], []
        for name, subset in sets.items():
            lengths = lengths_of(rows := subset.data.inputs[subset.rows])
            if count := self.tokeniser.count_cut(_texts(subset)[lengths == self.length]):
                cut.append(f"{count:,} of {len(subset):,} in {name}")
            if count := self.are_empty(subset).sum():
                empty.append(f"{count:,} in {name}")
            own = max(1, (lengths - self.empty_length).sum())
            if (share := (rows == self.tokeniser.unknown).sum() / own) > _MANY_UNKNOWN:
                unknown.append(f"{share:.0%} in {name}")
        sentences = {
            f"Texts that are cut to the model's {self.length} tokens: {{}}.": cut,
            "Empty texts, which are scored here and which a detector rejects: {}.": empty,
            "Words that the model's vocabulary lacks: {}. A multilingual one may suit.": unknown,
        }
        return [form.format(", ".join(found)) for form, found in sentences.items() if found]

    def near_pairs(self, subsets: list[Subset], classes: np.ndarray) -> np.ndarray:
        seen = _CHARACTERS_PER_TOKEN * self.length
        return near_texts([text[:seen] for each in subsets for text in _texts(each)], classes)

    def preview(self, subset: Subset, index: int) -> str:
        return shortened(_texts(subset)[index])

    def faults(self, inputs: Tensor, limits: Any) -> list[tuple[str, Tensor]]:
        return [(EMPTY, (inputs != PADDING).sum(dim=1) <= self.empty_length)]

    def are_empty(self, subset: Subset) -> np.ndarray:
        return lengths_of(subset.data.inputs)[subset.rows] <= self.empty_length

    def examples(self, count: int) -> np.ndarray:
        sizes = np.geomspace(2, _CHARACTERS_PER_TOKEN * self.length, count - 1).astype(int)
        texts = [(_TRIAL * self.length)[at : at + size] for at, size in enumerate(sizes)]
        return self.tokeniser.rows([*texts, ""], self.length)

    @property
    def reading(self) -> dict[str, Any]:
        return {"text": self.column}

    def is_path(self, item: Any) -> bool:
        """A string is a text, so that nobody who writes one can have a file read."""
        return not isinstance(item, str) and super().is_path(item)

    def holds_many(self, path: Path) -> bool:
        is_one = path.suffix.lower() == readers.SUFFIX and not (self.column or path.is_dir())
        return not is_one and super().holds_many(path)

    def items_of(self, batch: Any, columns: list[str] | None) -> Iterable[Any]:
        if not isinstance(batch, pd.DataFrame):
            return batch.ravel().tolist()
        names = [tables.column_name(str(name)) for name in batch]
        if (column := self.column or "text") not in names and len(names) != 1:
            raise BadInput(f"The DataFrame has no column {column!r}. Pass its column of texts.")
        return batch.iloc[:, names.index(column) if column in names else 0]

    def from_memory(self, item: Any) -> np.ndarray | str:
        if isinstance(item, Mapping):
            (item,) = self.items_of(pd.DataFrame([item], dtype=object), None)
        if pd.api.types.is_scalar(item) and pd.isna(item):  # as pandas reads an empty cell
            item = ""
        if not isinstance(item, str):
            raise BadInput(f"This detector takes strings, and not {type(item).__name__}.")
        return why_unreadable(item) or self.tokeniser.rows([item], self.length)[0]

    def from_files(self, files: list[Path]) -> Iterator[np.ndarray | str]:
        for text in map(readers.text_in, files):
            yield text if isinstance(text, readers.Unreadable) else self.from_memory(text)


def are_texts(given: Any) -> bool:
    """Whether it is a list, a Series or an array of strings, of which some may be missing."""
    listed = isinstance(
        given, list | tuple | pd.Series | pd.Index | pd.api.extensions.ExtensionArray
    )
    if not (listed or (isinstance(given, np.ndarray) and given.ndim == 1)):
        return False
    known = (x for x in given if not (pd.api.types.is_scalar(x) and pd.isna(x)))
    return isinstance(next(known, None), str)


def shortened(text: str) -> str:
    text = " ".join(text.split())
    return text if len(text) <= PREVIEW_CHARACTERS else text[: PREVIEW_CHARACTERS - 1] + "…"


def _texts(subset: Subset) -> np.ndarray:
    assert subset.data.texts is not None
    return subset.data.texts[subset.rows]
