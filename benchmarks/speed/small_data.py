"""The recommended detector beside a few lines of scikit-learn, on a few hundred photos.

    python -m uqbench.benchmarks.speed.small_data [--features DIR] [--splits N] [--methods ...]

The baseline is a logistic regression on the raw features of a pretrained ResNet-18, whose score is
the cosine distance to the nearest training image. Both sides get the same features and the same
training rows. It exits with 1 if the mean of a case is over 0.01 under the baseline's accuracy or
AUROC, if the mean AUROC is not above the baseline's, or if over a tenth of the splits of 300 photos
keep a share of further photos that is more than 0.03 from 0.95.

It needs CIFAR-10, CIFAR-100, SVHN, `photos/trashnet` and `photos/ninco-part` in the data folder.
"""

import argparse
import os
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import timm
import torch
from PIL import Image
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.metrics.pairwise import cosine_distances

from uqbench import Data, data_folder
from uqbench.experiment.experiment import Experiment
from uqbench.experiment.registered import Registered
from uqbench.experiment.schema import Benchmark, Suite
from uqbench.fast import prepare_process
from uqbench.inputs.subset import Subset
from uqbench.jobs.placement import Placement
from uqbench.jobs.plan import Plan
from uqbench.jobs.runner import Runner
from uqbench.messages.progress import Progress
from uqbench.plugins.registry import load_registry
from uqbench.runs.analysis import held_out_scores
from uqbench.runs.recommending import recommend
from uqbench.training.devices import describe_hardware
from uqbench.training.inference import evaluating

BACKBONE = "resnet18.a1_in1k"
FEW, KEEP = 300, 0.95
HELD_OUT = ("plastic", "trash")  # the classes that uqbench would hold out of TrashNet

Labelled = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class Case:
    name: str
    given: Labelled
    """All that the user has. A fifth of it becomes uqbench's test split."""
    further: Labelled | None
    """Other ID photos, which are tested in place of that fifth."""
    ood: dict[str, np.ndarray]


class Features:
    """The backbone's features of each set, as timm computes them. They are kept in a folder."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.model = folder, timm.create_model(BACKBONE, True, num_classes=0)
        self.transform = timm.data.create_transform(
            **timm.data.resolve_data_config(model=self.model)
        )

    def of_photos(self, name: str) -> Labelled:
        files = sorted((data_folder() / "photos" / name).glob("*/*"))
        if not files:
            sys.exit(f"There are no class folders in {data_folder() / 'photos' / name}.")
        labels = np.array([file.parent.name for file in files])
        return self._of(name, map(Image.open, files), len(files)), labels

    def of_sample(self, name: str, split: str, count: int) -> Labelled:
        """Of the images that `own_data demonstration` writes."""
        data = Registered(load_registry().datasets[name]()).stored(split)
        rows = np.random.RandomState(0).permutation(len(data.inputs))[:count]
        features = self._of(f"{name}-{split}", map(Image.fromarray, data.inputs[rows]), count)
        return features, np.asarray(data.labels)[rows].astype(str)

    def _of(self, name: str, images: Iterator[Image.Image], count: int) -> np.ndarray:
        if not (file := self.folder / f"{name}.npy").exists():
            rows = []
            with evaluating(self.model), Progress(name, count) as progress:
                for start in range(0, count, 8):
                    own = [next(images).convert("RGB") for _ in range(min(8, count - start))]
                    batch = torch.stack([self.transform(image) for image in own])
                    rows.append(self.model(batch.to(memory_format=torch.channels_last)))
                    progress.advance(len(own))
            self.folder.mkdir(parents=True, exist_ok=True)
            np.save(file, torch.cat(rows).numpy())
        return np.load(file)


def part(data: Labelled, rows: np.ndarray) -> Labelled:
    return data[0][rows], data[1][rows]


def cases(features: Features, splits: int) -> Iterator[Case]:
    trash = features.of_photos("trashnet")
    outside = np.isin(trash[1], HELD_OUT)
    others = {"held-out": trash[0][outside], "ninco-part": features.of_photos("ninco-part")[0]}
    samples = {name: features.of_sample(name, "test", 500)[0] for name in ("svhn", "cifar100")}
    cifar, incoming = (features.of_sample("cifar10", *x) for x in (("train", 3000), ("test", 1000)))
    for name, data, ood in (
        ("TrashNet", part(trash, ~outside), others),
        ("CIFAR-10", cifar, samples),
    ):
        for seed in range(splits):
            order = np.random.RandomState(seed).permutation(len(data[0]))
            further = incoming if data is cifar else part(data, order[FEW:])
            yield Case(f"{name}, {FEW}", part(data, order[:FEW]), further, ood)
            if seed < splits / 5:  # these share most of their photos, so a few are enough
                beyond = incoming if data is cifar else None
                yield Case(f"{name}, {len(order):,}", part(data, order), beyond, ood)


def measure(case: Case, folder: Path, methods: list[str] | None) -> dict[str, object]:
    os.environ["UQBENCH_CACHE"] = str(folder / "cache")
    # The split that uqbench would make, so that both sides can be given the same rows.
    labels = np.unique(case.given[1], return_inverse=True)[1]
    whole = Subset.whole("given", Data(case.given[0], labels), labelled=True)
    train, test = (part(case.given, each.rows) for each in whole.divide(0.2))
    test = test if case.further is None else case.further
    for name, (features, classes) in {"train": train, "test": test}.items():
        np.savez(folder / f"{name}.npz", features=features, labels=classes)
    for name, features in case.ood.items():
        np.savez(folder / f"{name}.npz", features=features)
    ood = [f"{name}.npz" for name in case.ood]
    spec = Benchmark(
        train="train.npz", test="test.npz", ood=ood, backbone="identity", methods=methods
    )
    plan = Plan(
        Experiment("own", Suite(benchmarks={"own": spec}), folder), torch.device("cpu"), None
    )
    run = Runner(plan, Placement("cpu", 0).executor(plan), None).run(together=False)
    chosen, scores = recommend(run, "own"), run.scores_of("own")
    assert chosen is not None and chosen.on_validation  # and so on no test input

    ours = scores.methods[chosen.method].uncertainty[0]
    held_out = held_out_scores(run.validation[run.validation["method"] == chosen.method])
    inputs = np.concatenate([test[0], *case.ood.values()])
    theirs = cosine_distances(inputs, train[0]).min(axis=1)
    figures: dict[str, object] = {
        "case": case.name,
        "method": chosen.method,
        "kept": (ours[scores.inside] <= held_out.threshold(KEEP)).mean(),
        "accuracy": chosen.accuracy[0],
        "baseline accuracy": LogisticRegression(max_iter=2000).fit(*train).score(*test),
    }
    for number, unseen in enumerate(chosen.unseen.values(), start=1):
        rows = np.concatenate([scores.inside, unseen])
        for side, score in (("", ours), ("baseline ", theirs)):
            figures[f"{side}AUROC {number}"] = roc_auc_score(rows >= len(test[0]), score[rows])
    return figures


def summarise(rows: pd.DataFrame) -> bool:
    gaps = pd.DataFrame(
        {name: rows[name] - rows[f"baseline {name}"] for name in ("accuracy", "AUROC 1", "AUROC 2")}
    ).groupby(rows["case"], sort=False)
    by_case = rows.groupby("case", sort=False)
    within = ((rows["kept"] - KEEP).abs() <= 0.03).groupby(rows["case"], sort=False)
    tables = {
        "Every split": rows,
        "Means": by_case.mean(numeric_only=True),
        "Mean gap to the baseline": gaps.mean(),
        "Least gap in any split": gaps.min(),
        f"Splits that keep {KEEP} ± 0.03": within.agg(["sum", "count"]),
    }
    print("OoD sets 1 and 2: held-out classes and ninco-part, or SVHN and CIFAR-100.")
    for title, table in tables.items():
        print(f"\n{title}\n{table.round(3).to_string()}")
    return bool(
        gaps.mean().min(axis=None) >= -0.01
        and gaps.mean().filter(like="AUROC").mean(axis=None) > 0
        and within.mean().filter(regex=f", {FEW}$").min() >= 0.9
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--features", type=Path, help="A folder that keeps the features.")
    parser.add_argument("--splits", type=int, default=10, help=f"How many draws of {FEW} photos.")
    parser.add_argument("--methods", nargs="+", help="In place of the default ones.")
    arguments = parser.parse_args()
    prepare_process()
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        for case in cases(Features(arguments.features or Path(scratch)), arguments.splits):
            with tempfile.TemporaryDirectory() as folder:
                rows.append(measure(case, Path(folder), arguments.methods))
            print(rows[-1], file=sys.stderr)
    met = summarise(pd.DataFrame(rows))
    print(f"\nHardware: {describe_hardware(torch.device('cpu'))}")
    sys.exit(0 if met else 1)


if __name__ == "__main__":
    main()
