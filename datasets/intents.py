"""Requests to an assistant or a bank, each with its intent."""

import csv
import json
from pathlib import Path
from typing import ClassVar
from urllib.request import urlopen

import numpy as np

from uqbench import BadInput, Data, Dataset, data_folder
from uqbench.inputs.tables import filled, read_table, some

from ._files import download

Rows = list[tuple[str, str]]


class Intents(Dataset):
    """Each split is the file `<name>-<split>.csv`, with the columns text and label."""

    sizes: ClassVar[dict[str, int]]
    """Of the published splits. No checksum is published, so these check a download."""

    def fetched(self) -> dict[str, Rows]:
        raise NotImplementedError

    def load(self, split: str) -> Data:
        texts, labels = self._read(split)
        names = sorted({*(labels if split == "train" else self._read("train")[1])}, key=str.lower)
        if strangers := sorted({*labels} - {*names}):
            raise BadInput(f"{self._file(split)} has {some(strangers)}, which training lacks.")
        numbers = {name: at for at, name in enumerate(names)}
        return Data(
            np.array(texts, object), np.array([numbers[x] for x in labels]), class_names=names
        )

    def _file(self, split: str) -> Path:
        return data_folder() / f"{self.name}-{split}.csv"

    def _read(self, split: str) -> tuple[list[str], list[str]]:
        if not (file := self._file(split)).exists():
            by_hand = f"save it as {file.name} (text, label) in the folder that UQBENCH_DATA names"
            download(self.name, split, self._fetch, file.exists, by_hand)
        table = read_table(file, ["text", "label"])
        return table["text"].tolist(), filled(table, "label")

    def _fetch(self, folder: Path) -> None:
        try:
            splits = self.fetched()
        except (ValueError, KeyError, TypeError, csv.Error) as error:
            raise OSError(f"the server sent something else: {error}") from error
        if {split: len(rows) for split, rows in splits.items()} != self.sizes:
            raise OSError("the server sent splits of other sizes than the published ones")
        for split, rows in splits.items():
            with (folder / self._file(split).name).open("w", encoding="utf-8", newline="") as file:
                csv.writer(file).writerows([("text", "label"), *rows])


def _text_at(url: str) -> str:
    with urlopen(url) as answer:
        return answer.read().decode()


class CLINC150(Intents):
    """Requests to an assistant, of 150 intents in ten domains."""

    name = "clinc150"
    splits = ("train", "validation", "test")
    credit = "Larson et al. 2019, arXiv:1909.02027; CC BY 3.0"
    defaults: ClassVar = {"ood": ["clinc150-oos"]}
    url = "https://raw.githubusercontent.com/clinc/oos-eval/master/data/data_full.json"
    sizes: ClassVar = {"train": 15_000, "validation": 3000, "test": 4500}
    part = ""

    def fetched(self) -> dict[str, Rows]:
        parts, keys = json.loads(_text_at(self.url)), ("train", "val", "test")
        return {split: parts[self.part + key] for split, key in zip(self.splits, keys, strict=True)}


class OutOfScope(CLINC150):
    """Requests that fit none of CLINC150's intents."""

    name = "clinc150-oos"
    defaults: ClassVar = {}
    sizes: ClassVar = {"train": 100, "validation": 100, "test": 1000}
    part = "oos_"


class Banking77(Intents):
    """Questions to an online bank, of 77 intents that lie close together."""

    name = "banking77"
    credit = "Casanueva et al. 2020, arXiv:2003.04807; CC BY 4.0"
    url = "https://raw.githubusercontent.com/PolyAI-LDN/task-specific-datasets/master/banking_data"
    sizes: ClassVar = {"train": 10_003, "test": 3080}

    def fetched(self) -> dict[str, Rows]:
        lines = {x: _text_at(f"{self.url}/{x}.csv").splitlines(keepends=True) for x in self.splits}
        return {
            split: [(row["text"], row["category"]) for row in csv.DictReader(own)]
            for split, own in lines.items()
        }
