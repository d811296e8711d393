"""Texts, with the default encoder and the commands that a user would type.

    python -m uqbench.benchmarks.speed.texts [encoder] [commands] [banking] [scale]

`encoder` sets the frozen features against sentence-transformers' `encode`. `commands` times `run`,
`export` and `predict` on CLINC150's 15,000 training texts, against a program that only encodes the
texts which they read. `banking` holds classes of Banking77 out, and sets the recommended detector
against a logistic regression and the nearest text's cosine. `scale` times the commands on ten times
the texts. It exits with 1 if a target is missed, and needs sentence-transformers.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

import uqbench
from uqbench.inputs.stored_split import StoredSplit
from uqbench.inputs.text.kind import Texts
from uqbench.networks.hub import building, description, files
from uqbench.plugins.registry import load_registry
from uqbench.runs.recommending import recommend
from uqbench.sources.frozen import Encoder
from uqbench.statistics.threshold import HeldOut
from uqbench.training.devices import describe_hardware
from uqbench.training.inference import forward

from . import own_data

MODEL = Texts.default_backbone.removeprefix(files.HUB)
KEEP, MARGIN = 0.95, 0.01
ENCODE = f"""
import time, pandas, sentence_transformers
tables = [pandas.read_csv(name + ".csv") for name in ("train", "ood", "incoming")]
model = sentence_transformers.SentenceTransformer({MODEL!r}, device="cpu")
started = time.monotonic()
model.encode([text for table in tables for text in table["text"]])
print(time.monotonic() - started)
"""


def table_of(name: str, split: str) -> pd.DataFrame:
    data = load_registry().datasets[name]().load(split)
    return pd.DataFrame({"text": data.inputs, "label": np.array(data.class_names)[data.labels]})


def theirs() -> Any:
    from sentence_transformers import SentenceTransformer

    return SentenceTransformer(MODEL, device="cpu")


def three_commands(folder: Path, flags: str = "", **tables: pd.DataFrame) -> list[float]:
    """Their seconds, from an empty cache."""
    folder.mkdir()
    for name, table in tables.items():
        table.to_csv(folder / f"{name}.csv", index=False)
    lines = [
        f"run --train train.csv --ood ood.csv --out report --device cpu {flags}",
        f"export report --keep {KEEP} --out detector",
        "predict detector incoming.csv --out decisions.csv --device cpu",
    ]
    return [own_data.uqbench(line, folder)[0] for line in lines]


def encoder(folder: Path) -> bool:
    name, place = files.located(Texts.default_backbone, folder)
    about = description.for_texts([place], name, False, None, trains=False)
    model, rival = Encoder(building.backbone(about, name, (), place)), theirs()
    tokeniser = about.tokeniser
    assert tokeniser is not None
    kind = Texts(length=tokeniser.length, empty_length=0)

    def ours(texts: list[str]) -> np.ndarray:
        rows = tokeniser.rows(texts)
        order = kind.lengths(rows).argsort()
        split = StoredSplit(rows, order, np.zeros(len(rows)), kind, torch.device("cpu"))
        return forward(model, split).features.numpy()[order.argsort()]

    short, met = table_of("banking77", "test")["text"].tolist(), True
    long = [" ".join(short[at : at + 1 + at % 30]) for at in range(300)]
    for title, texts in (f"{len(short):,} requests", short), ("300 long texts", long):
        ratios, gap = [], 0.0
        for _ in range(3):
            started, found, between = time.monotonic(), ours(texts), time.monotonic()
            gap = max(gap, np.abs(found - rival.encode(texts)).max())
            ratios.append((between - started) / (time.monotonic() - between))
        ratio = statistics.median(ratios)
        print(f"* {title}: {ratio:.2f} times the time of `encode`, and within {gap:.0e} of it")
        met &= ratio <= 1.1 and gap <= 1e-4
    return met


def commands(folder: Path) -> bool:
    seconds = three_commands(
        folder / "commands",
        train=table_of("clinc150", "train"),
        ood=table_of("clinc150-oos", "train")[["text"]],
        incoming=table_of("clinc150", "validation")[["text"]][::3],
    )
    started = time.monotonic()
    call = float(subprocess.check_output([sys.executable, "-c", ENCODE], cwd=folder / "commands"))
    program, total = time.monotonic() - started, sum(seconds)
    print(
        f"* The commands take {' + '.join(f'{x:.1f}' for x in seconds)} s. That is "
        f"{total / program:.2f} times the {program:.1f} s of a program that encodes their texts, "
        f"and {total / call:.2f} times the {call:.1f} s of its call to `encode`."
    )
    return total <= 2 * program


def banking(folder: Path) -> bool:
    train, test, met = table_of("banking77", "train"), table_of("banking77", "test"), True
    known, asked = (theirs().encode(each["text"].tolist()) for each in (train, test))
    for draw in range(3):
        held = np.random.RandomState(draw).permutation(sorted({*train["label"]}))[:23]
        kept, novel = ~train["label"].isin(held).to_numpy(), test["label"].isin(held).to_numpy()
        sets = {"train": train[kept], "test": test[~novel], "ood": test[novel], "incoming": test}
        three_commands(place := folder / f"banking-{draw}", "--test test.csv", **sets)
        run, found = uqbench.load_run(place / "report"), pd.read_csv(place / "decisions.csv")
        choice = recommend(run, "train")
        assert choice is not None
        # Only the half of the OoD texts that the recommendation did not see.
        unseen = run.scores_of("train").inputs["index"].to_numpy()[choice.unseen["ood"]]
        rows = np.concatenate([np.flatnonzero(~novel), np.flatnonzero(novel)[unseen]])
        labels = test["label"][~novel]
        heads = (LogisticRegression(C=strength, max_iter=2000) for strength in (1, 100))
        plain = max(
            x.fit(known[kept], train["label"][kept]).score(asked[~novel], labels) for x in heads
        )
        cosine = roc_auc_score(novel[rows], -(asked[rows] @ known[kept].T).max(axis=1))
        accuracy = (found["prediction"][~novel] == labels).mean()
        auroc = roc_auc_score(novel[rows], found["uncertainty"][rows])
        share = found["accepted"][~novel].mean()
        own = run.rows("validation", "train").query(f"method == {choice.method!r}")
        low, high = HeldOut(own["uncertainty"].to_numpy(), np.arange(len(own))).expected_share(
            uqbench.load_detector(place / "detector").threshold
        )
        print(
            f"* Draw {draw}, `{choice.method}`: accuracy {accuracy:.3f} ({plain:.3f}), AUROC "
            f"{auroc:.3f} ({cosine:.3f}). It keeps {share:.3f} ({low:.3f} to {high:.3f})"
        )
        met &= accuracy >= plain - MARGIN and auroc >= cosine - MARGIN and share >= low
    return met


def scale(folder: Path) -> bool:
    """Each text joins two real ones of its class, so that there are enough."""
    real, totals = table_of("banking77", "train"), []
    for count in 3000, 30_000:
        table = real.sample(count, replace=True, random_state=0, ignore_index=True)
        others = table.groupby("label")["text"].transform(lambda texts: np.roll(texts, 1))
        table["text"] += " " + others
        ood = table_of("clinc150-oos", "train")[["text"]]
        seconds = three_commands(folder / str(count), train=table, ood=ood, incoming=table[::10])
        totals.append(sum(seconds))
    ratio = totals[1] / totals[0]
    print(f"* 3,000 texts take {totals[0]:.0f} s, and 30,000 take {totals[1]:.0f} s: {ratio:.1f}×.")
    return ratio <= 10


def main() -> None:
    parts = {"encoder": encoder, "commands": commands, "banking": banking, "scale": scale}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"Any of {', '.join(parts)}. By default, all.")
    names = parser.parse_args().parts
    for name in {*names} - {*parts}:
        parser.error(f"There is no part {name!r}.")
    with tempfile.TemporaryDirectory() as scratch:
        files.located(Texts.default_backbone, Path(scratch))  # so that no side waits for it
        met = [parts[name](Path(scratch)) for name in names or parts]
    print(f"Hardware: {describe_hardware(torch.device('cpu'))}")
    sys.exit(0 if all(met) else 1)


if __name__ == "__main__":
    main()
