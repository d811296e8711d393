"""A question is one file: the engine, the command and the report take it up with no other edit."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import uqbench

TOY = """
from typing import Annotated

import numpy as np
from pydantic import BaseModel

from uqbench.drawing.sheet import PanelSize, Sheet
from uqbench.messages.flags import Flag
from uqbench.messages.validation import Settings
from uqbench.questions.question import (
    JOB, LOSSES, Asked, Chart, Measure, Question, Step, StoredTable,
)
from uqbench.questions.tabulating import best_by, means_table
from uqbench.statistics import influence
from uqbench.statistics.metric import Metric


def doubts(view):
    sheet = Sheet(1, PanelSize())
    sheet.panel("Largest doubts").plot(view.run.rows("doubts", view.name)["largest"], "o")
    return sheet


class Hesitation(Question):
    text = "Does it hesitate?"
    order = 9
    columns = ("hesitates",)
    metrics = [
        Metric("hesitation", "Hesitation", "lower", {"id": ["hesitates"]}, np.mean, influence.mean)
    ]
    stored = {"doubts": StoredTable([*JOB, "largest"], as_csv=lambda rows: rows)}
    charts = {"doubts": Chart(doubts, "A chart of doubts", "One dot for each method.", True)}

    class Keys(Settings):
        sure_from: Annotated[float | None, Flag()] = None
        "The confidence from which an answer counts as sure."

    class Record(BaseModel):
        sure_from: float | None = None

    def ask(self, preparation):
        test, least = preparation.prepared.splits["test"], preparation.spec.sure_from

        def hesitates(fitted):
            return {"hesitates": fitted.columns(test)[0]["confidence"] < least}

        def largest(fitted):
            return {"largest": [fitted.columns(test)[0]["uncertainty"].max()]}

        key = [test.digest, least]
        steps = [Step(LOSSES, key, hesitates), Step("doubts", key, largest)]
        return Asked(steps, {"sure_from": least}) if least else Asked()

    def answer(self, view):
        return best_by(view, Measure("hesitation"), "the share of hesitations")

    def tables(self, view):
        return [means_table(view, "hesitation", "A table of them", "", [Measure("hesitation")])]
"""


def test_a_toy_question_gets_its_flag_metric_table_and_figure(tmp_path):
    engine = Path(uqbench.__file__).parent
    shutil.copytree(engine, tmp_path / "uqbench")
    for name in ("methods", "datasets", "benchmarks"):
        shutil.copytree(engine.with_name(name), tmp_path / "uqbench" / name)
    (tmp_path / "uqbench/questions/hesitation.py").write_text(TOY)
    flags = "--train digits --methods softmax,knn --max-steps 40 --sure-from 0.9 --out run"
    done = subprocess.run(
        [sys.executable, "-m", "uqbench", "run", *flags.split()],
        cwd=tmp_path,
        env=os.environ | {"UQBENCH_CACHE": str(tmp_path / "cache")},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert "Does it hesitate?" in done.stdout

    run = tmp_path / "run"
    inside = pd.read_parquet(run / "samples.parquet").query("method == 'softmax' and not is_ood")
    found = pd.read_csv(run / "intervals.csv").query("metric == 'hesitation'").iloc[0]
    assert found["mean"] == pytest.approx((inside["confidence"] < 0.9).mean())
    assert 0 < found["low"] < found["mean"] < found["high"]
    assert pd.read_csv(run / "doubts.csv")["largest"][0] == pytest.approx(
        inside["uncertainty"].max()
    )
    assert f"{found['mean']:.3f}" in (run / "tables/digits-hesitation.md").read_text("utf-8")
    page = (run / "report.html").read_text("utf-8")
    for text in ("Does it hesitate?", "A table of them", "A chart of doubts", "--sure-from 0.9"):
        assert text in page
    assert (run / "figures/digits-doubts.pdf").stat().st_size
