"""JSON lines: an object on each line, whose keys are the columns."""

import json
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from uqbench.inputs.tables import limits
from uqbench.inputs.tables.cells import TEXT, cell_of, column_names
from uqbench.messages.errors import BadInput

_DECODER = json.JSONDecoder(parse_float=str, parse_int=str)  # so numbers stay as they are written
_FEWEST_FILLED = 0.01


def read_json_lines(path: Path, expected: set[str]) -> pd.DataFrame:
    keys: dict[str, str] = {}
    chunk: dict[int, dict[str, str]] = {}
    parts, rows, values = [], 0, 0
    for line, record in _records(path):
        keys |= dict.fromkeys(record, "")
        chunk[line], rows, values = record, rows + 1, values + len(record)
        limits.require_size(path, cells=rows * len(keys))
        if _FEWEST_FILLED * (rows * len(keys) - limits.CELLS_PER_CHUNK) > values:
            raise BadInput(f"The lines of {path} have too few keys in common to be a table.")
        if len(chunk) * len(keys) >= limits.CELLS_PER_CHUNK:
            parts.append(_part(chunk, keys))
            chunk = {}
    if not keys:
        raise BadInput(f"{path} is empty.")
    table = pd.concat([*parts, _part(chunk, keys)]).astype(TEXT).fillna("")
    return table.set_axis(column_names(path, list(table.columns)), axis=1)


def _part(chunk: dict[int, dict[str, str]], keys: dict[str, str]) -> pd.DataFrame:
    rows = [[*(keys | record).values()] for record in chunk.values()]
    return pd.DataFrame(rows, pd.Index(list(chunk), int), list(keys), TEXT)


def _records(path: Path) -> Iterator[tuple[int, dict[str, str]]]:
    for line, text in enumerate(limits.lines_of(path), 1):
        try:
            record = _DECODER.decode(text) if text.strip() else {}
        except (ValueError, RecursionError) as error:
            record = getattr(error, "msg", "it is nested too deeply")
        if not isinstance(record, dict):
            why = f" ({record})" if text.lstrip().startswith("{") else ""
            raise BadInput(
                f"{path}, line {line} is not a JSON object{why}. Each line holds one row, as in "
                '{"size": 3, "label": "a"}.'
            )
        if record:
            yield line, {key: cell_of(value) for key, value in record.items()}
