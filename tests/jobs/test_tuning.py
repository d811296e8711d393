import json

import numpy as np
import pytest
from sklearn.datasets import load_digits

from uqbench import BadInput
from uqbench.jobs.scoring import METHOD, SCORES, scores_key
from uqbench.plugins.registry import load_registry
from uqbench.store.cache import Cache
from uqbench.store.tensors import load_state, state_digest

SUITE = """
    methods = ["duq", "mahalanobis", "mahalanobis@duq"]
    [benchmarks.digits]
    train = "mnist"
    ood = ["svhn"]
    validation_ood = "cifar10"
    validation_size = 200
    backbone = "mlp"
    epochs = 2
    options.duq.tune.length_scale = [30, 0.2]
    options.mahalanobis.tune.ridge = [1e-6, 100]
"""


@pytest.fixture
def save(monkeypatch, tmp_path):
    monkeypatch.setenv("UQBENCH_DATA", str(tmp_path))
    digits = load_digits()
    images = (digits.images * 15).astype(np.uint8)

    def save_split(name, pixels):
        np.savez(tmp_path / name, images=pixels, labels=digits.target[: len(pixels)])

    save_split("mnist-train", images[:1000])
    np.savez(tmp_path / "mnist-test", images=images[1000:], labels=digits.target[1000:])
    save_split("cifar10-train", images[:200].transpose(0, 2, 1))
    save_split("svhn-test", images[200:400, ::-1])
    return save_split


def chosen(run, method):
    return json.loads(run.tuning.query("method == @method and chosen")["options"].item())


def test_the_best_candidate_on_validation_data_is_the_one_scored(bench, save):
    run = bench(SUITE)
    for _, trials in run.tuning.groupby("method"):
        assert trials["value"].nunique() == 2
        assert trials.query("chosen")["value"].item() == trials["value"].max()
    host, paired = (run.samples[run.samples["method"] == m] for m in ("duq", "mahalanobis@duq"))
    assert host["prediction"].tolist() == paired["prediction"].tolist()
    best = f"length_scale = {chosen(run, 'duq')['length_scale']}"
    records = run.record.benchmarks["digits"].methods
    assert records["duq"].criterion == "validation accuracy"
    assert records["mahalanobis"].criterion == "validation AUROC against cifar10"
    fixed = bench(SUITE.replace("tune.length_scale = [30, 0.2]", best), methods=["duq"])
    assert bench.jobs == ["score duq, seed 0"]  # the candidate was cached
    assert fixed.samples["uncertainty"].tolist() == (
        run.samples.query("method == 'duq'")["uncertainty"].tolist()
    )


def test_replacing_every_test_image_with_noise_changes_nothing_that_was_fitted(
    bench, save, monkeypatch, tmp_path
):
    def fitted(run):
        entries = [Cache().find("fits", score.key) for score in run.record.scores]
        (benchmark,) = run.record.benchmarks.values()
        keys = [scores_key(entry, benchmark.splits["validation"].digest) for entry in entries]
        return run.tuning.to_dict(), [
            (
                entry.info["networks"],
                state_digest(load_state(entry.folder / METHOD)),
                state_digest(load_state(Cache().find("scores", key).folder / SCORES)),  # thresholds
            )
            for entry, key in zip(entries, keys, strict=True)
        ]

    real = bench(SUITE)
    expected = fitted(real)
    for seed, name in enumerate(["mnist-test", "svhn-test"]):
        save(name, np.random.default_rng(seed).integers(0, 256, (300, 8, 8), dtype=np.uint8))
    monkeypatch.setenv("UQBENCH_CACHE", str(tmp_path / "another"))
    noisy = bench(SUITE)
    assert len(noisy.samples) != len(real.samples)
    assert fitted(noisy) == expected


@pytest.mark.parametrize("listed", ["cifar10", "kmnist"])
def test_a_test_set_that_is_the_tuning_set_is_marked(bench, save, tmp_path, listed):
    tuning = np.load(tmp_path / "cifar10-train.npz")["images"]
    save("cifar10-test", 255 - tuning)  # other images under the same name
    save("kmnist-test", tuning)  # the same images under another name
    run = bench(SUITE.replace('["svhn"]', f'["svhn", "{listed}"]'), methods=["mahalanobis"])
    marks = {name: ood.tuned_on for name, ood in run.record.benchmarks["digits"].ood.items()}
    assert marks == {"svhn": False, listed: True}


def test_a_candidate_that_diverges_only_loses(bench, save):
    grid = "options.softmax = {criterion = 'accuracy', tune.recipe.learning_rate = [1e30, 0.1]}"
    run = bench(SUITE + grid, methods=["softmax"])
    assert not run.record.problems
    assert chosen(run, "softmax") == {"recipe.learning_rate": 0.1}
    assert run.tuning["value"].isna().tolist() == [True, False]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('validation_ood = "cifar10"', "", "must name a `validation_ood`"),
        ("validation_size = 200", "validation_size = 0", "no validation split"),
        ("[30, 0.2]", "[30, -1]", "greater than 0"),
        ("[30, 0.2]", "0.2", "must be a list"),
        ("tune.length_scale", "tune.lengthscale", "Did you mean 'length_scale'"),
    ],
)
def test_a_grid_that_cannot_be_chosen_from_is_refused(bench, save, old, new, message):
    with pytest.raises(BadInput, match=message):
        bench(SUITE.replace(old, new))


def test_force_judges_the_candidates_again(bench, save, write):
    plugin = """
        from pathlib import Path
        from uqbench import PostHoc

        class Signed(PostHoc):
            name = "signed"
            sign: int = 1

            def uncertainty(self, outputs):
                flip = int(Path(__file__).with_name("flip").read_text())
                return flip * self.sign * outputs.logits.amax(dim=1)
    """
    request = {
        "methods": ["signed"],
        "plugins": (write("signed.py", plugin),),
        "force": ("signed",),
    }
    signs = []
    for flip in ("1", "-1"):
        write("flip", flip)
        run = bench(SUITE + "options.signed.tune.sign = [1, -1]", **request)
        signs.append(chosen(run, "signed")["sign"])
    assert signs == [-1, 1]


def test_a_later_table_can_fix_an_option_and_a_pairing_follows_its_rule(bench, save):
    suite = SUITE.replace(
        "options.duq.tune.length_scale = [30, 0.2]", "options.duq.length_scale = 0.2"
    )
    run = bench(
        "options.duq.tune.length_scale = [1, 2]" + suite, methods=["duq", "mahalanobis@duq"]
    )
    records = run.record.benchmarks["digits"].methods
    assert (records["duq"].grid, records["duq"].options["length_scale"]) == ({}, 0.2)
    assert records["mahalanobis@duq"].grid == {"ridge": [1e-6, 100]}


def test_candidates_that_share_a_fit_do_as_with_one_each(bench, save, monkeypatch):
    weiper, fits = load_registry().method("weiper"), []
    suite = SUITE.split("options.duq")[0] + (
        "options.weiper.tune = {bins = [10, 20], logit_weight = [0.1, 9], logit_smoothing = [1, 5]}"
    )
    monkeypatch.setattr(weiper, "fit", lambda x, train, fit=weiper.fit: fits.append(fit(x, train)))
    shared = bench(suite, methods=["weiper"]).tuning["value"].tolist()
    assert len(fits) == 3 and len({*shared}) > 4  # for each number of bins, and then the winner
    assert weiper.unfitted_options and not type("Own", (weiper,), {}).unfitted_options
    monkeypatch.setattr(weiper, "unfitted_options", ())
    assert bench(suite, methods=["weiper"], force=("weiper",)).tuning["value"].tolist() == shared
    assert len(fits) == 12
