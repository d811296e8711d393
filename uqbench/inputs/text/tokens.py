"""From texts to rows of tokens, with a model's own tokenizer."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, PositiveInt

from uqbench.interface.positions import PADDING

MOST_CHARACTERS = 10**6
_TEXTS_AT_ONCE, _CHARACTERS_AT_ONCE = 2048, 10**6


class Tokeniser(BaseModel):
    model_config = ConfigDict(frozen=True)

    content: str = Field(repr=False)
    """A `tokenizer.json` that pads nothing, and cuts texts to `length`."""
    length: PositiveInt
    prefix: str = ""
    """What the model expects before every text."""

    def rows(self, texts: Sequence[str] | np.ndarray, width: int | None = None) -> np.ndarray:
        """int32 (texts, tokens), by default as wide as the longest."""
        tokens = [np.array(each.ids, np.int32) for each in self._encoded(texts)]
        rows = np.full((len(tokens), width or max([1, *map(len, tokens)])), PADDING, np.int32)
        for row, own in zip(rows, tokens, strict=True):
            row[: len(own)] = own
        return rows

    def count_cut(self, texts: Sequence[str] | np.ndarray) -> int:
        return sum(bool(each.overflowing) for each in self._encoded(texts))

    @property
    def unknown(self) -> int | None:
        """The token for what the vocabulary lacks, if it can lack anything."""
        return _unknown(self.content)

    def _encoded(self, texts: Sequence[str] | np.ndarray) -> Iterator[Any]:
        tokenizer, batch, size = _parsed(self.content), [], 0
        for count, text in enumerate(texts, 1):
            batch.append(self.prefix + text.strip())
            size += len(text)
            if count == len(texts) or len(batch) == _TEXTS_AT_ONCE or size > _CHARACTERS_AT_ONCE:
                yield from tokenizer.encode_batch_fast(batch)
                batch, size = [], 0


def lengths_of(rows: np.ndarray) -> np.ndarray:
    return (rows != PADDING).sum(axis=1)


def hashes_of(rows: np.ndarray) -> np.ndarray:
    """By these, texts are the same if the model cannot tell them apart."""
    digests = (hashlib.sha256(row[row != PADDING].data).digest() for row in rows)
    return np.frombuffer(b"".join(digests), np.uint8).reshape(-1, 32)


def why_unreadable(text: str) -> str | None:
    if len(text) > MOST_CHARACTERS:
        return f"it has {len(text):,} characters, and the limit is {MOST_CHARACTERS:,}"
    try:
        text.encode()
    except UnicodeEncodeError:
        return "it is not valid Unicode"
    return None


@lru_cache(maxsize=4)
def _parsed(content: str) -> Any:
    from tokenizers import Tokenizer  # which comes with the extra `text`

    return Tokenizer.from_str(content)


@lru_cache(maxsize=4)
def _unknown(content: str) -> int | None:
    model = json.loads(content)["model"]
    name = model.get("unk_token")
    return _parsed(content).token_to_id(name) if name else model.get("unk_id")
