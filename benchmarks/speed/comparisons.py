"""The rows of the speed benchmark: what is compared with what, and the targets."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from uqbench.inputs.images.corruptions import CORRUPTIONS, SEVERITIES

from . import (
    frozen_heads,
    given_network,
    labelling,
    large_arrays,
    many_classes,
    threads,
    whole_runs,
    workloads,
)
from .timing import Comparison, Side

CNN, RESNET = "paper-cnn", "paper-resnet18"
TRAINING_PASS = {"centroid_update": "training-pass"}
# Options that differ from the paper's recipe, and the target for those that aim at one.
RECIPES: list[tuple[dict[str, Any], float | None]] = [
    ({}, None),
    (TRAINING_PASS, None),
    ({"penalty_share": 0.125} | TRAINING_PASS, 1.5),
    ({"penalty_every": 4} | TRAINING_PASS, 1.5),
    ({"penalty_every": 8} | TRAINING_PASS, 1.5),
    ({"penalty_weight": 0} | TRAINING_PASS, None),
]


@dataclass(frozen=True)
class Size:
    batch: int
    images: int
    """In the training set of a whole run."""
    share: float = 1
    """Of the other sizes."""

    def counts(self, **images: int) -> dict[str, int]:
        return {name: max(100, round(self.share * count)) for name, count in images.items()}


def duq_step(network: str, target: float, rounds: int, size: Size) -> Comparison:
    sides = [
        Side("textbook", partial(workloads.textbook_step, network, size.batch)),
        Side("uqbench", partial(workloads.uqbench_steps, "duq", network, size.batch), target),
    ]
    return Comparison(f"DUQ's exact step, {network}", sides, rounds, speed_up=True)


def epoch(
    method: str, network: str, device: str, steps: int, target: float, size: Size
) -> Comparison:
    steps = max(2, round(size.share * steps))
    device = device if torch.cuda.is_available() else "cpu"  # in a smoke run
    arguments = method, network, size.batch, steps * size.batch, torch.device(device)
    sides = [
        Side("textbook", partial(workloads.textbook_epoch, *arguments)),
        Side("uqbench", partial(workloads.uqbench_epoch, *arguments), target),
    ]
    title = f"A {method} epoch of {steps * size.batch:,} images, {network}, {device}"
    return Comparison(title, sides, rounds=5, speed_up=True)


def recipes(size: Size) -> Comparison:
    def side(label: str, method: str, options: dict[str, Any], target: float | None) -> Side:
        steps = options.get("penalty_every", 2)  # one whole cycle
        work = partial(workloads.uqbench_steps, method, CNN, size.batch, steps, **options)
        return Side(label, work, target, units=steps)

    sides = [side("softmax", "softmax", {}, None)]
    for options, target in RECIPES:
        label = ", ".join(f"{name} = {value}" for name, value in options.items())
        sides.append(side(label or "the paper's recipe", "duq", options, target))
    return Comparison(f"A step under DUQ's cheaper recipes, {CNN}", sides, rounds=5)


def thousand_classes(size: Size) -> Comparison:
    targets = {"spherical-duq": 2}
    sides = [
        Side(label, partial(many_classes.step, label, size.batch), targets.get(label))
        for label in many_classes.METHODS
    ]
    return Comparison(f"A step on 1,000 classes, {many_classes.NETWORK}", sides, rounds=9)


def frozen_duq(size: Size) -> Comparison:
    rows = size.counts(rows=3000)["rows"]
    sides = [
        Side("autograd", partial(frozen_heads.by_autograd, rows), units=frozen_heads.STEPS),
        Side("written out", partial(frozen_heads.written_out, rows), 1.8, frozen_heads.STEPS),
    ]
    title = f"A step each of duq and spherical-duq, {frozen_heads.ABOUT}"
    return Comparison(title, sides, rounds=9, speed_up=True, check=frozen_heads.same_weights)


def inference(network: str, size: Size) -> Comparison:
    count = 16 * size.batch  # many short turns resolve a small gap better than a few long ones
    sides = [
        Side(method, partial(workloads.uqbench_inference, method, network, count), target)
        for method, target in [("softmax", None), ("duq", 1.05), ("spherical-duq", 1.05)]
    ]
    return Comparison(f"Scoring {count:,} images, {network}", sides, rounds=41, warm_ups=2)


def post_hoc(size: Size) -> Comparison:
    one_pass, everything = whole_runs.post_hoc_methods()
    run = partial(whole_runs.run, images=size.images, epochs=3)
    sides = [
        Side("softmax alone", partial(run, ["softmax"])),
        Side(f"the {len(one_pass)} on features and logits", partial(run, one_pass), 1.25),
        Side(f"all {len(everything)}", partial(run, everything), 1.25),
    ]
    title = f"Post-hoc methods: a whole run on {size.images:,} images, 3 epochs, small-cnn"
    return Comparison(title, sides, rounds=2, warm_ups=0)


def scaling(size: Size) -> Comparison:
    run = partial(whole_runs.run, ["softmax", "mahalanobis"], epochs=1)
    few = size.images // 3
    sides = [
        Side(f"{few:,} images", partial(run, images=few)),
        Side(f"{10 * few:,} images", partial(run, images=10 * few), 11),
    ]
    title = "Ten times the images: a whole run of softmax and mahalanobis, 1 epoch, small-cnn"
    return Comparison(title, sides, rounds=1, warm_ups=0)


def peer(size: Size) -> Comparison:
    counts = size.counts(train=10_000, test=5000, near=5000, far=5000)
    sides = [
        Side("pytorch-ood", partial(given_network.pytorch_ood, counts)),
        Side("one plain pass", partial(given_network.plain_pass, counts)),
        Side("uqbench.compare", partial(given_network.seven_compared, counts), 2.6),
    ]
    title = f"Seven post-hoc methods on {sum(counts.values()):,} images, resnet20"
    return Comparison(title, sides, 3, warm_ups=0, speed_up=True, check=given_network.same_aurocs)


def grids(size: Size) -> Comparison:
    counts = size.counts(
        train=50_000, validation=1000, validation_ood=1000, test=5000, near=5000, far=5000
    )
    every = len(whole_runs.post_hoc_methods()[0])
    one_more = partial(given_network.added, counts, [*given_network.SEVEN, "scale"])
    sides = [
        Side("one plain pass", partial(given_network.plain_pass, counts)),
        Side(f"the {every} on features and logits", partial(given_network.all_compared, counts), 1),
        Side("an eighth method, on cached outputs", one_more, 0.1),
    ]
    title = f"Methods with their grids, on {counts['train']:,} training images, resnet20"
    return Comparison(title, sides, rounds=1, warm_ups=0)


def corruptions(size: Size) -> Comparison:
    counts = size.counts(train=5000, validation=1000, test=2000, near=100, far=100)
    copies = len(CORRUPTIONS) * len(SEVERITIES)
    added = partial(given_network.added, counts, given_network.SEVEN, corruptions=True)
    sides = [
        Side("plain passes", partial(given_network.plain_pass, {"test": counts["test"]}, copies)),
        Side("corrupted, and scored by seven methods", added, 1.3),
    ]
    title = f"{copies} copies of {counts['test']:,} test images, resnet20"
    return Comparison(title, sides, rounds=1, warm_ups=0)


def imagenet_scale(size: Size) -> Comparison:
    few = size.counts(train=50_000)["train"]
    width, classes = size.counts(width=2048, classes=1000).values()
    work = partial(large_arrays.compared, width=width, classes=classes)
    sides = [
        Side(f"{few:,} training rows", partial(work, few)),
        Side(f"{10 * few:,} training rows", partial(work, 10 * few), 12),
    ]
    title = f"{', '.join(large_arrays.METHODS)} on {width:,} features and {classes:,} classes"
    return Comparison(title, sides, rounds=1, warm_ups=0, most_unmapped_bytes=3 * 10**9)


def wide_products(size: Size) -> Comparison:
    rows, width, classes = size.counts(train=500_000, width=2048, classes=1000).values()
    work = partial(large_arrays.compared, rows, width, classes)
    sides = [Side("PyTorch's own products", partial(work, plain=True)), Side("uqbench's", work)]
    title = f"{', '.join(large_arrays.METHODS)} on {rows:,} rows of {width:,} features"
    return Comparison(title, sides, 1, warm_ups=0, speed_up=True, most_unmapped_bytes=3 * 10**9)


def tiny_networks(size: Size) -> Comparison:
    suite = partial(threads.tiny_suite, steps=5 if size.share < 1 else None)
    sides = [
        Side("OpenMP's threads spin", partial(suite, threads.SPINNING, False)),
        Side("they wait, as uqbench has it", partial(suite, {}, False), 1.05),
        Side("the same beside a busy process", partial(suite, {}, True), 2),
    ]
    return Comparison("A suite of tiny networks", sides, rounds=3, warm_ups=0)


def labelling_rounds(method: str, rounds: int, size: Size) -> Comparison:
    batch = 100
    count = max(size.counts(count=10_000)["count"], 20 * batch)  # twice the longest budget
    arguments = method, count, [batch, batch, rounds]
    sides = [
        Side("scikit-activeml", partial(labelling.their_rounds, *arguments)),
        Side("uqbench, with its cache", partial(labelling.our_rounds, *arguments), 1),
    ]
    title = f"{rounds} rounds of {batch} by {method}, from {count:,} frozen rows"
    repeats = 1 if rounds < 9 else 3
    return Comparison(title, sides, repeats, int(repeats > 1), True, labelling.alike_curves)


def selecting(method: str, size: Size) -> Comparison:
    few, batch = size.counts(few=50_000, batch=1000).values()
    work = partial(labelling.selecting, method, batch=batch)
    sides = [
        Side(f"of {few:,} rows", partial(work, few)),
        Side(f"of {4 * few:,} rows", partial(work, 4 * few), 5),
    ]
    title = f"`select`: {batch:,} by {method}, with {labelling.WIDTH} features and 100 classes"
    return Comparison(title, sides, rounds=1, warm_ups=0, most_unmapped_bytes=3 * 10**9)


def tricks(size: Size) -> Comparison:
    step = partial(workloads.uqbench_steps, "duq", CNN, size.batch)
    sides = [Side(f"without {trick}", partial(step, without=trick)) for trick in workloads.TRICKS]
    title = f"DUQ's exact step with one trick off, {CNN}"
    return Comparison(title, [Side("with all", step), *sides], rounds=25, warm_ups=2)


Rows = dict[str, Callable[[Size], Comparison]]

ON_CPU: Rows = {
    "cnn-step": partial(duq_step, CNN, 2, 41),
    "resnet-step": partial(duq_step, RESNET, 1.3, 3),
    "softmax-epoch": partial(epoch, "softmax", CNN, "cpu", 10, 1.4),
    "recipes": recipes,
    "many-classes": thousand_classes,
    "frozen-duq": frozen_duq,
    "inference": partial(inference, CNN),
    "inference-small": partial(inference, "small-cnn"),
    "post-hoc": post_hoc,
    "scaling": scaling,
    "pytorch-ood": peer,
    "grids": grids,
    "corruptions": corruptions,
    "imagenet-scale": imagenet_scale,
    "tiny-networks": tiny_networks,
    "rounds-margin": partial(labelling_rounds, "margin", 9),
    "select-badge": partial(selecting, "badge"),
}
ON_GPU: Rows = {
    "gpu-cnn": partial(epoch, "duq", CNN, "cuda", 200, 3),
    "gpu-resnet": partial(epoch, "duq", RESNET, "cuda", 100, 3),
}
ON_REQUEST: Rows = {
    "tricks": tricks,
    "wide-products": wide_products,
    # These take scikit-activeml long, so they have few rounds.
    **{f"rounds-{x}": partial(labelling_rounds, x, 2) for x in ("core-set", "typiclust")},
    "rounds-badge": partial(labelling_rounds, "badge", 1),
    **{
        f"select-{x}": partial(selecting, x)
        for x in ("random", "margin", "bald", "power-bald", "core-set", "typiclust")
    },
}
