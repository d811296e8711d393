"""Parquet files and DataFrames, whose columns have types."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from uqbench.inputs.tables import limits
from uqbench.inputs.tables.cells import LARGEST_WHOLE, NESTED, TEXT, cell_of, column_names
from uqbench.messages.errors import BadInput

_NAMELESS_INDEX = re.compile(r"__index_level_\d+__")
_STRING = pa.large_string()


def read_parquet(path: Path, expected: set[str]) -> pd.DataFrame:
    try:
        with path.open("rb") as file:
            header, columns = _parquet_columns(path, file)
    except (pa.ArrowException, OSError) as error:
        if isinstance(error, MemoryError | PermissionError):
            raise
        reason = str(error).strip().rstrip(".")
        raise BadInput(f"{path} is not a Parquet file that can be read: {reason}.") from error
    return _table(path, header, columns)


def _parquet_columns(path: Path, file: object) -> tuple[list[str], list[pa.Array]]:
    about = pq.read_metadata(file)
    schema, groups = about.schema.to_arrow_schema(), range(about.num_row_groups)
    packed = sum(about.row_group(at).total_byte_size for at in groups)
    limits.require_size(path, packed, about.num_rows * len(schema))
    column_names(path, schema.names)
    # pandas stores its index last, and writes it first in every other format.
    index = (schema.pandas_metadata or {}).get("index_columns", [])
    header = sorted(schema.names, key=lambda name: name not in index)
    header = [name for name in header if not _NAMELESS_INDEX.fullmatch(name)]
    flat = [name for name in header if not pa.types.is_nested(schema.field(name).type)]
    # A text that is stored once may fill a million cells, so it is measured before it is copied.
    stored = pq.ParquetFile(file, metadata=about, read_dictionary=flat).read(flat)
    size, found = 0, dict(zip(stored.column_names, stored.columns, strict=True))
    for chunk in (chunk for column in stored.columns for chunk in column.chunks):
        if pa.types.is_dictionary(chunk.type):
            lengths = pc.binary_length(_text(chunk.dictionary)).take(chunk.indices)
            limits.require_size(path, size := size + (pc.sum(lengths).as_py() or 0))
    del stored
    nested = pa.repeat(pa.scalar(NESTED, _STRING), about.num_rows)
    return header, [_text(found.pop(name)) if name in found else nested for name in header]


def frame_as_text(frame: pd.DataFrame, title: str) -> pd.DataFrame:
    if named := [name for name in frame.index.names if name is not None and name not in frame]:
        frame = frame.reset_index(named)
    header = [" ".join(map(str, x)) if isinstance(x, tuple) else str(x) for x in frame.columns]
    return _table(title, header, [_series_text(column) for _, column in frame.items()])


def _series_text(column: pd.Series) -> pa.Array:
    if column.dtype != object:
        try:
            return _text(pa.array(column))
        except (pa.ArrowException, TypeError):
            pass
    return pa.array(map(cell_of, column), _STRING)


def _text(values: pa.Array) -> pa.Array:
    """What `cell_of` gives for each, without leaving Arrow where that matters."""
    kind, types = values.type, pa.types
    if types.is_dictionary(kind):
        chunks = getattr(values, "chunks", [values])
        texts = [_text(each.dictionary).take(each.indices).fill_null("") for each in chunks]
        return pa.chunked_array(texts, _STRING)
    if types.is_floating(kind):
        numbers = values.to_numpy(zero_copy_only=False)
        gaps = np.isnan(numbers)
        whole = (np.abs(numbers, dtype=float) < LARGEST_WHOLE) & (numbers == np.trunc(numbers))
        if (whole | gaps).all():
            numbers = np.where(gaps, 0, numbers).astype(np.int64)
        return pa.array(numbers, mask=gaps).cast(_STRING).fill_null("")
    if types.is_boolean(kind):
        return pc.if_else(values, "True", "False").cast(_STRING).fill_null("")
    if not types.is_temporal(kind) and not isinstance(kind, pa.BaseExtensionType):
        try:
            return pc.utf8_trim_whitespace(values.cast(_STRING)).fill_null("")
        except pa.ArrowException:
            pass
    return pa.array(map(cell_of, values.to_pylist()), _STRING)


def _table(where: object, header: list[str], columns: list[pa.Array]) -> pd.DataFrame:
    names = column_names(where, header)
    if not columns or not len(columns[0]):
        raise BadInput(f"{where} has no {'rows' if columns else 'columns'}.")
    cells = dict(enumerate(map(TEXT.__from_arrow__, columns)))
    lines = pd.RangeIndex(1, len(columns[0]) + 1)
    return pd.DataFrame(cells, lines, copy=False).set_axis(names, axis=1)
