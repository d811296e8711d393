"""Real tables, with the commands that a user would type.

    python -m uqbench.benchmarks.speed.real_tables [accuracy] [formats] [scale]

`accuracy` sets the recommended method against scikit-learn's logistic regression and gradient
boosting, on the same rows. `formats` runs one table as CSV, Parquet, JSON lines and Excel. `scale`
times `run`, `export` and `predict` on made-up rows, and on ten times as many. It exits with 1 if
the accuracy is over 0.02 lower, a score differs, or the time grows more than the rows.

It reads `tables/penguins.csv` and `tables/gas-sensor-drift-part.parquet` in `UQBENCH_DATA`.
"""

import argparse
import io
import os
import sys
import tempfile
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import uqbench
from uqbench.experiment.preparing import prepare
from uqbench.experiment.schema import Benchmark
from uqbench.plugins.registry import load_registry
from uqbench.report.notebook import ReportedRun
from uqbench.store.files import data_folder
from uqbench.training.devices import describe_hardware

from . import own_data

TABLES: dict[str, dict[str, Any]] = {
    "penguins.csv": {"label": "species"},
    "gas-sensor-drift-part.parquet": {"label": "gas", "ignore": ["batch"]},
}
MARGIN = 0.02
FORMATS = (".csv", ".parquet", ".jsonl", ".xlsx")


def read(path: Path) -> pd.DataFrame:
    if not path.is_file():
        sys.exit(f"There is no {path}.")
    return pd.read_csv(path) if path.suffix == ".csv" else pd.read_parquet(path)


def write(frame: pd.DataFrame, path: Path) -> Path:
    if path.suffix == ".jsonl":
        frame.to_json(path, orient="records", lines=True, double_precision=15)
    else:
        writers = {".csv": frame.to_csv, ".parquet": frame.to_parquet, ".xlsx": frame.to_excel}
        writers[path.suffix](path, index=False)
    return path


def quiet_run(path: Path, folder: Path, **flags: Any) -> ReportedRun:
    """From an empty cache."""
    os.environ["UQBENCH_CACHE"] = tempfile.mkdtemp(dir=folder)
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
        run = uqbench.run(train=str(path), out=tempfile.mkdtemp(dir=folder), **flags)
    assert run is not None
    return run


def baselines(train: pd.DataFrame, test: pd.DataFrame, label: str) -> dict[str, float]:
    numbers = make_pipeline(SimpleImputer(), StandardScaler())
    categories = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    encoding = make_column_transformer(
        (numbers, make_column_selector(dtype_include="number")), remainder=categories
    )
    models = {
        "logistic": LogisticRegression(max_iter=5000),
        "boosting": HistGradientBoostingClassifier(random_state=0),
    }
    fitted, tested = ((rows.drop(columns=label), rows[label]) for rows in (train, test))
    return {x: make_pipeline(encoding, models[x]).fit(*fitted).score(*tested) for x in models}


def accuracy(folder: Path, arguments: argparse.Namespace) -> bool:
    rows = []
    for name, keys in TABLES.items():
        frame = read(path := data_folder() / "tables" / name).drop(columns=keys.get("ignore", []))
        outside = frame.drop(columns=keys["label"]).apply(np.random.RandomState(0).permutation)
        # Without an OoD set some classes are held out, and with any they are all learnt.
        for more in ({}, {"ood": [str(write(outside.head(100), folder / "shuffled.parquet"))]}):
            run = quiet_run(path, folder, **keys, **more)
            spec = Benchmark.parse({"train": str(path)} | keys | more, name)
            prepared = prepare(name, spec, load_registry(), folder)
            train, test = (
                frame.iloc[np.array(prepared.splits[x].ids, int) - 1] for x in ("train", "test")
            )
            method = run.recommended()
            own = run.samples[(run.samples["method"] == method) & ~run.samples["is_ood"]]
            assert own["id"].tolist() == prepared.splits["test"].ids
            about = {"table": path.stem, "classes": len(prepared.classes), "tested": len(test)}
            ours = {"method": method, "uqbench": (own["prediction"] == own["label"]).mean()}
            rows.append(about | ours | baselines(train, test, keys["label"]))
    table = pd.DataFrame(rows)
    table["lead"] = table["uqbench"] - table[["logistic", "boosting"]].max(axis=1)
    print(table.to_string(index=False, float_format="{:.3f}".format))
    return bool((table["lead"] >= -MARGIN).all())


def formats(folder: Path, arguments: argparse.Namespace) -> bool:
    largest = 0.0
    for name, keys in TABLES.items():
        frame = read(data_folder() / "tables" / name)
        files = [write(frame, folder / f"table{suffix}") for suffix in FORMATS]
        first, *others = (quiet_run(x, folder, **keys).samples["uncertainty"] for x in files)
        difference = max(np.abs(first.to_numpy() - other.to_numpy()).max() for other in others)
        print(f"{name}: {len(first):,} scores differ by {difference:g} at most in four formats.")
        largest = max(largest, difference)
    return largest == 0


def made_up(count: int, seed: int) -> pd.DataFrame:
    """Five classes, in 20 columns of numbers with gaps and 4 of categories."""
    random = np.random.default_rng(seed)
    labels, centres = random.integers(0, 5, count), np.random.default_rng(0).normal(size=(5, 20))
    numbers = random.normal(centres[labels]).round(4)
    numbers[random.random(numbers.shape) < 0.02] = np.nan
    categories = {
        f"kind_{size}": np.char.add(
            "k", ((labels + random.poisson(size, count)) % size).astype(str)
        )
        for size in (3, 5, 10, 30)
    }
    return pd.DataFrame(numbers).add_prefix("x").assign(**categories, label=labels)


def scale(folder: Path, arguments: argparse.Namespace) -> bool:
    totals, suffix = [], arguments.suffix
    for count in (arguments.rows, 10 * arguments.rows):
        (place := folder / str(count)).mkdir()
        write(made_up(count, 1), place / f"train{suffix}")
        write(made_up(count // 10, 2).assign(kind_5="new"), place / f"ood{suffix}")
        write(made_up(count, 3), place / f"incoming{suffix}")
        commands = [
            f"run --train train{suffix} --ood ood{suffix} --out report",
            "export report --out detector",
            f"predict detector incoming{suffix} --out decisions.csv",
        ]
        seconds, peaks = zip(*(own_data.uqbench(line, place) for line in commands), strict=True)
        parts = " + ".join(f"{part:.0f}" for part in seconds)
        totals.append((sum(seconds), f"{count:,} rows: {parts} s, {max(peaks) / 1e9:.1f} GB"))
    ratio = totals[1][0] / totals[0][0]
    print(
        *(line for _, line in totals), f"Ten times the rows: {ratio:.1f} times the time", sep="\n"
    )
    return ratio <= 10


def main() -> None:
    parts = {"accuracy": accuracy, "formats": formats, "scale": scale}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"Any of {', '.join(parts)}. By default, all.")
    parser.add_argument("--rows", type=int, default=20_000, help="The smaller size for `scale`.")
    parser.add_argument("--suffix", choices=FORMATS, default=".csv", help="The format for `scale`.")
    arguments = parser.parse_args()
    for name in {*arguments.parts} - {*parts}:
        parser.error(f"There is no part {name!r}.")
    with tempfile.TemporaryDirectory() as scratch:
        met = [parts[name](Path(scratch), arguments) for name in arguments.parts or parts]
    print(f"Hardware: {describe_hardware(torch.device('cpu'))}")
    sys.exit(0 if all(met) else 1)


if __name__ == "__main__":
    main()
