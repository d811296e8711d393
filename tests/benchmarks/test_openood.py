"""OpenOOD's suites, on small trees in its layout."""

import os
import zipfile

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import save_file
from sklearn.metrics import roc_auc_score
from torchvision import models, transforms
from uqbench.benchmarks.openood_tree import LISTS, write_tree

from uqbench import BadInput, DataUnavailable
from uqbench.experiment.preparing import prepare
from uqbench.experiment.schema import built_in_suites, read_suite
from uqbench.networks.published import CLASSIFIERS
from uqbench.plugins.registry import load_registry


def benchmark(suite):
    (spec,) = read_suite(built_in_suites()[suite]).benchmarks.values()
    return spec


def write_list(file, lines):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text("".join(f"{line}\n" for line in lines))


def write_images(folder, lines):
    for path in (line.split()[0] for line in lines):
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        pixels = np.random.default_rng(list(path.encode())).integers(0, 256, (6, 9, 3), np.uint8)
        Image.fromarray(pixels).resize((50, 37)).save(folder / path)


def small_tree(root, spec):
    inside = [spec.train.replace("train_", f"{role}_") for role in ("train", "val", "test")]
    for name in [*inside, spec.validation_ood, *spec.ood]:
        stem = name.rpartition("/")[2].removesuffix(".txt")
        lines = [f"{stem}/{row}.jpg {row % 3 if name in inside else -1}" for row in range(6)]
        large = spec.size > 32 and "texture" not in name
        write_list(root / name, lines)
        write_images(root / ("images_largescale" if large else "images_classic"), lines)


def saved(network, file):
    save_file(network.state_dict(), file)
    return str(file)


@pytest.mark.parametrize(
    ("suite", "network", "resized", "kept"),
    [
        ("openood-cifar10", lambda: CLASSIFIERS["openood-resnet18"](3, 3), 32, 32),
        ("openood-cifar100", lambda: CLASSIFIERS["openood-resnet18"](3, 3), 32, 32),
        ("openood-imagenet200", lambda: models.resnet18(num_classes=3), 256, 224),
        ("openood-imagenet", lambda: models.resnet50(num_classes=3), 256, 224),
    ],
)
def test_a_suite_gives_openoods_pixels_and_groups(suite, network, resized, kept, tmp_path):
    keys = {"checkpoint": [saved(network(), tmp_path / "a.safetensors")], "root": "openood"}
    spec = benchmark(suite).model_copy(update=keys)
    with pytest.raises(DataUnavailable, match=f"data goes in {tmp_path}/openood"):
        prepare(suite, spec, load_registry(), tmp_path)
    small_tree(tmp_path / "openood", spec)
    prepared = prepare(suite, spec, load_registry(), tmp_path)
    assert set(prepared.splits) == {"train", "validation", "test", "validation_ood"}
    distances = [each.distance for each in prepared.outside if not each.tuned_on]
    assert distances == ["near"] * 2 + ["far"] * (4 if kept == 32 else 3)
    for subset in [prepared.splits["test"], *prepared.ood.values()]:
        (file,) = (tmp_path / "openood").glob(f"images_*/test_{subset.name}/0.jpg")
        theirs = transforms.CenterCrop(kept)(transforms.Resize(resized)(Image.open(file)))
        np.testing.assert_array_equal(subset.data.inputs[0], theirs)


@pytest.mark.slow(seconds=60)
def test_cifar10_runs_on_a_tree_from_the_real_lists(bench, tmp_path):
    if "UQBENCH_TEST_OPENOOD" not in os.environ:
        pytest.skip("needs UQBENCH_TEST_OPENOOD, a zip file with OpenOOD's lists for CIFAR-10")
    root, lists = tmp_path / "openood", {}
    for file in zipfile.Path(os.environ["UQBENCH_TEST_OPENOOD"], f"{LISTS}/").iterdir():
        lines = file.read_text().splitlines()
        # ViM's smallest candidate needs more than 256 training images.
        lists[file.stem] = lines[:: len(lines) // (270 if "train" in file.name else 10)]
        write_list(root / LISTS / file.name, lists[file.stem])
        write_images(root / "images_classic", lists[file.stem])
    torch.manual_seed(0)
    network = CLASSIFIERS["openood-resnet18"](3, 10).eval()
    keys = f'root = "openood"\ncheckpoint = "{saved(network, tmp_path / "a.safetensors")}"\n'
    text = built_in_suites()["openood-cifar10"].read_text("utf-8")
    run = bench(text.replace("backbone =", keys + "backbone ="))
    assert [each for each in run.record.problems if each.kind in ("failed", "skipped")] == []

    transform = transforms.Compose(
        [
            transforms.Resize(32),
            transforms.CenterCrop(32),
            transforms.ToTensor(),
            transforms.Normalize([0.4914, 0.4822, 0.4465], [0.2470, 0.2435, 0.2616]),
        ]
    )

    def energies(name):
        files = [root / "images_classic" / line.split()[0] for line in lists[f"test_{name}"]]
        with torch.no_grad():
            logits = network(torch.stack([transform(Image.open(file)) for file in files]))
        return (-logits.double().logsumexp(dim=1)).tolist()

    ours = run.results.query("method == 'energy' and metric == 'auroc'").set_index("ood")["value"]
    inside = energies("cifar10")
    for name in ("cifar100", "tin", "mnist", "svhn", "texture", "places365"):
        scores = inside + energies(name)
        expected = roc_auc_score(np.arange(len(scores)) >= len(inside), scores)
        assert ours[name] == pytest.approx(expected, abs=0.005)


def test_the_partial_tree_holds_the_images_that_the_lists_name(tmp_path, monkeypatch):
    monkeypatch.setenv("UQBENCH_DATA", str(tmp_path))
    stems = ["cifar10-train", "cifar10-test", "cifar100-test", "mnist-test", "svhn-test"]
    stems += ["tiny-imagenet-test", "tiny-imagenet-validation", "textures-part-test"]
    for tens, stem in enumerate(stems, 1):
        images = np.full((3, 2, 2), 10 * tens + np.arange(3)[:, None, None], np.uint8)
        names = [f"{tens}{row}.jpg" for row in range(3)]
        np.savez(tmp_path / f"{stem}.npz", images=images, labels=[1, 0, 1], names=names)
    lists = {
        "train_cifar10": ["train/b/0002.png 1", "train/a/0001.png 0"],
        "val_cifar10": ["test/b/0001.png 1", "test/a/0001.png 0"],
        "test_cifar10": ["test/b/0002.png 1", "test/a/0001.png 0"],
        "test_cifar100": ["hundred/a/0001.png -1"],
        "test_mnist": ["mnist/train/1_2.jpg -1", "mnist/test/0_1.jpg -1"],
        "test_svhn": ["svhn/test/000003_1.jpg -1", "svhn/test/000004_1.jpg -1"],
        "test_tin": ["tin/62.jpg -1"],
        "val_tin": ["tin/70.jpg -1"],
        "test_texture": ["texture/81.jpg -1", "texture/absent.jpg -1"],
    }
    for name, lines in lists.items():
        write_list(tmp_path / "lists" / LISTS / f"{name}.txt", lines)
    write_tree(tmp_path / "lists", tmp_path / "out")
    spec = benchmark("published-resnet20").model_copy(update={"root": "out"})
    prepared = prepare("test", spec, load_registry(), tmp_path)
    sets = [*prepared.splits.values(), *prepared.ood.values()]
    values = [subset.data.inputs[:, 0, 0, 0].tolist() for subset in sets]
    assert values == [[12, 11], [20, 21], [22, 21], [70], [31], [62], [41], [52], [81]]
    with pytest.raises(BadInput, match="exists"):
        write_tree(tmp_path / "lists", tmp_path / "out")
