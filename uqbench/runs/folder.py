"""Reading a run's folder, and reserving one to write to."""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import ValidationError

from uqbench.errors import BadInput
from uqbench.runs import layout, staging
from uqbench.runs.record import FORMAT_VERSION, RunRecord
from uqbench.runs.run import CATEGORICAL, COLUMNS, Run, Statistics
from uqbench.storage import require_writable


def load_run(folder: str | os.PathLike[str]) -> Run:
    """A run's record and its tables as DataFrames: `results`, `samples`, `intervals` and more.

    Needs no data, model or torch. Every table is checked against its hash in `run.json`.
    """
    folder = Path(folder).expanduser()
    record = read_record(folder)
    run = Run(record, **{name: read_table(folder, record, name) for name in COLUMNS})
    run.statistics.update(read_statistics(folder, record))
    return run


def read_record(folder: Path) -> RunRecord:
    path = staging.current(folder, layout.RECORD)
    if not path.is_file():
        reason = f"it has no {layout.RECORD}" if folder.is_dir() else "it is no folder"
        raise BadInput(f"{folder} is not a uqbench run: {reason}.")
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise BadInput(f"Cannot read {path}: {error}.") from error
    version = content.get("format") if isinstance(content, dict) else None
    if not isinstance(version, int):
        raise BadInput(f"{path} is not the record of a uqbench run: it names no format.")
    if version != FORMAT_VERSION:
        raise BadInput(
            f"{path} has format {version}, and this uqbench reads format {FORMAT_VERSION}. "
            "Upgrade uqbench."
        )
    try:
        return RunRecord.model_validate(content)
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"]))
        raise BadInput(f"{path} is damaged at {where}: {first['msg']}.") from error


def read_table(folder: Path, record: RunRecord, table: str) -> pd.DataFrame:
    name = layout.parquet_name(table)
    remedy = "Copy the whole folder again, or repeat the run."
    try:
        content = staging.current(folder, name).read_bytes()
    except OSError as error:
        raise BadInput(f"Cannot read {folder / name}: {error.strerror}. {remedy}") from error
    if hashlib.sha256(content).hexdigest() != record.files.get(name):
        raise BadInput(f"{folder / name} is damaged, or was changed after the run. {remedy}")
    stored = pq.ParquetFile(pa.BufferReader(content), read_dictionary=CATEGORICAL.get(table))
    return stored.read().to_pandas(self_destruct=True, split_blocks=True)


def write_table(table: pd.DataFrame, path: Path) -> None:
    # Without Arrow's schema, other programs read categorical columns as plain text.
    arrow = pa.Table.from_pandas(table, preserve_index=False)
    pq.write_table(arrow, path, compression="zstd", store_schema=False)


def read_statistics(folder: Path, record: RunRecord) -> dict[str, Statistics]:
    estimates, differences = (read_table(folder, record, name) for name in layout.STATISTICS)
    return {
        name: Statistics(
            estimates[estimates["benchmark"] == name], differences[differences["benchmark"] == name]
        )
        for name in record.benchmarks
    }


@contextmanager
def claim(folder: Path) -> Iterator[None]:
    """Hold a folder for one run, having checked that its report can be written there."""
    require_writable(folder, "output folder")
    # The system frees the lock when its process ends, however that happens.
    lock = filelock.FileLock(folder / layout.LOCK, timeout=0)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise BadInput(
            f"Another uqbench process is writing to {folder}. Wait for it, or choose another --out."
        ) from None
    except OSError as error:
        raise BadInput(f"Cannot lock the output folder {folder}: {error.strerror}.") from error
    try:
        _check_subfolders(folder)
        staging.recover(folder)
        staging.refuse_foreign(folder, _present(folder), staging.written(folder))
        yield
    finally:
        lock.release()


def _check_subfolders(folder: Path) -> None:
    for path in (folder / name for name in layout.SUBFOLDERS):
        if os.path.lexists(path):
            require_writable(path, "output folder")
            if path.stat().st_dev != folder.stat().st_dev:
                raise BadInput(f"{path} must be on the same disk as {folder}.")


def _present(folder: Path) -> list[str]:
    paths = [path for name in (".", *layout.SUBFOLDERS) for path in (folder / name).glob("*")]
    names = (path.relative_to(folder).as_posix() for path in paths)
    return sorted(filter(layout.is_own_name, names))
