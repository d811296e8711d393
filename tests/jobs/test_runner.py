"""What a run guarantees: sharing, independence, caching, and failing alone."""

import json
import subprocess
import sys

import numpy as np
import pytest
import torch
from sklearn.datasets import load_digits
from sklearn.metrics import brier_score_loss, roc_auc_score

from uqbench import BadInput, Method
from uqbench.statistics.chance import at_chance
from uqbench.store.cache import Cache
from uqbench.store.housekeeping import inventory
from uqbench.training.inference import predict_inputs

SUITE = """
    methods = ["softmax", "ensemble", "mahalanobis", "duq"]
    options.ensemble.members = 2
    [benchmarks.digits]
    train = "digits"
    backbone = "mlp"
    epochs = 3
"""
RULE = """
    from uqbench import PostHoc

    class Rule(PostHoc):
        name = "rule"

        def fit(self, train):
            {fit}

        def uncertainty(self, outputs):
            {score}
            return -outputs.logits.amax(dim=1)
"""


def rule(write, folder="plugin", fit="pass", score="pass"):
    return (write(f"{folder}/rule.py", RULE.format(fit=fit, score=score)),)


def column(run, method, name="uncertainty", seed=0):
    return run.samples.query("method == @method and seed == @seed")[name].to_numpy()


def value(run, method, metric):
    return run.results.query("method == @method and metric == @metric")["value"].item()


def test_results_follow_from_the_samples(bench):
    run = bench(SUITE)
    for method in ("softmax", "ensemble", "mahalanobis", "duq"):
        samples = run.samples.query("method == @method")
        inside = samples[~samples["is_ood"]]
        auroc = roc_auc_score(samples["is_ood"], samples["uncertainty"])
        assert value(run, method, "auroc") == pytest.approx(auroc)
        assert value(run, method, "accuracy") == (inside["label"] == inside["prediction"]).mean()
        assert value(run, method, "accuracy") > 0.8
    assert value(run, "ensemble", "train_seconds") > value(run, "softmax", "train_seconds") > 0


def test_two_class_losses_agree_with_scikit_learn(bench):
    run = bench('benchmarks.moons = {train = "two-moons", epochs = 1}', methods=["softmax"])
    inside = run.samples[~run.samples["is_ood"]]
    lower = np.where(inside["prediction"] == 1, inside["confidence"], 1 - inside["confidence"])
    assert value(run, "softmax", "brier") == pytest.approx(
        2 * brier_score_loss(inside["label"], lower)
    )
    own = np.where(inside["label"] == 1, lower, 1 - lower)
    assert value(run, "softmax", "nll") == pytest.approx(-np.log(own).mean())
    assert run.maps[["x", "y"]].agg(["min", "max"]).to_numpy().tolist() == [[-2.5, -3], [3.5, 3]]


def test_one_classifier_serves_three_methods_and_seeds_share_nothing(bench, cache):
    run = bench(SUITE, seeds=2)
    assert sum(job.startswith("train") for job in bench.jobs) == 2 * (2 + 1)
    assert len(list((cache / "networks").iterdir())) == 6
    # Per seed: four splits through the classifier, and three through DUQ and the other member.
    passes = [entry for entry in (cache / "outputs").iterdir() if any(entry.glob("logits.*"))]
    assert len(passes) == 2 * (4 + 3 + 3)
    assert (column(run, "softmax", "prediction") == column(run, "mahalanobis", "prediction")).all()
    first_losses = run.curves.query("method == 'ensemble' and epoch == 1 and quantity == 'loss'")
    assert first_losses["value"].nunique() == 4
    bench(SUITE, seeds=2)
    assert bench.jobs == []


def test_scores_do_not_depend_on_what_else_ran(bench, monkeypatch, tmp_path):
    together = bench(SUITE)
    monkeypatch.setenv("UQBENCH_CACHE", str(tmp_path / "another"))
    for method in ("duq", "mahalanobis", "ensemble"):
        torch.rand(3)
        assert (column(bench(SUITE, methods=[method]), method) == column(together, method)).all()
        assert bench.jobs


@pytest.mark.parametrize(
    ("change", "trained"),
    [
        ("options.duq.length_scale = 0.3", ["duq"]),
        ("options.duq.recipe.weight_decay = 0.01", ["duq"]),
        ("options.mahalanobis.ridge = 0.1", []),
        ("options.ensemble.members = 3", ["classifier 3"]),
        ("recipe.momentum = 0.8", ["classifier", "classifier 2", "duq"]),
        ("mean = 0.5", ["classifier", "classifier 2", "duq"]),
    ],
)
def test_a_change_retrains_only_what_it_touches(bench, change, trained):
    bench(SUITE)
    bench(SUITE + change)
    assert bench.jobs
    assert [job[6:-8] for job in bench.jobs if job.startswith("train")] == trained


def test_adding_or_editing_a_rule_reruns_it_alone(bench, write):
    bench(SUITE)
    for version in ("first", "second"):
        bench(SUITE, plugins=rule(write, version, score=f"'{version}'"))
        assert bench.jobs == ["score rule, seed 0"]


def test_force_redoes_a_method_but_keeps_a_network_that_it_only_borrows(bench):
    bench(SUITE)
    bench(SUITE, force=("mahalanobis", "duq"))
    assert bench.jobs == ["train duq, seed 0", "score mahalanobis, seed 0", "score duq, seed 0"]


def test_a_variant_trains_under_its_own_label(bench, cache):
    suite = 'options.plain = { like = "duq", penalty_weight = 0 }' + SUITE
    bench(suite, methods=["duq", "knn@plain", "plain"])
    trained = [job for job in bench.jobs if job.startswith("train")]
    assert trained == ["train duq, seed 0", "train plain, seed 0"]
    titles = [each.title for each in inventory(Cache()) if each.kind == "networks"]
    assert sorted(titles) == ["digits: training duq, seed 0", "digits: training plain, seed 0"]


def test_any_damaged_cache_file_gives_the_same_numbers(bench, cache):
    expected = column(bench(SUITE, methods=["mahalanobis"]), "mahalanobis")
    for file in cache.rglob("*.safetensors"):
        content = bytearray(file.read_bytes())
        content[-2] ^= 0x40
        file.write_bytes(content)
    assert (column(bench(SUITE, methods=["mahalanobis"]), "mahalanobis") == expected).all()
    assert len(bench.jobs) == 2


def test_a_plugin_cannot_alter_what_another_method_sees(bench, write, monkeypatch, tmp_path):
    expected = column(bench(SUITE), "mahalanobis")
    monkeypatch.setenv("UQBENCH_CACHE", str(tmp_path / "another"))
    vandal = rule(
        write,
        fit="train.features.zero_(); train.labels.zero_(); next(self.network.parameters()).zero_()",
        score="outputs.features.zero_()",
    )
    run = bench(SUITE, methods=["rule", "mahalanobis"], plugins=vandal)
    assert not run.record.problems
    assert (column(run, "mahalanobis") == expected).all()


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ({"fit": "raise MemoryError('too big')"}, "MemoryError: too big"),
        ({"fit": "raise SystemExit"}, "SystemExit"),
        ({"fit": "self.validation"}, "Add needs"),
        ({"score": "return outputs.logits[:, 0] * float('nan')"}, "The uncertainty is NaN"),
        ({"score": "return outputs.logits"}, "must have the shape"),
    ],
)
def test_a_failing_plugin_fails_alone_and_only_it_is_retried(bench, write, tmp_path, fault, reason):
    plugins = rule(write, **fault)
    run = bench(SUITE, methods=["rule", "softmax"], plugins=plugins)
    (problem,) = run.record.problems
    assert (problem.kind, problem.method) == ("failed", "rule") and reason in problem.reason
    assert "Traceback" in (tmp_path / "out" / problem.log).read_text()
    assert set(run.results["method"]) == {"softmax"}
    bench(SUITE, methods=["rule", "softmax"], plugins=plugins)
    assert bench.jobs == ["score rule, seed 0"]


def test_a_plugin_that_fails_at_import_is_named(bench, write):
    run = bench(SUITE, methods=["rule", "softmax"], plugins=rule(write, fit="("))
    assert {(p.kind, p.method) for p in run.record.problems} == {
        ("failed", None),
        ("failed", "rule"),
    }
    assert set(run.results["method"]) == {"softmax"}


def test_nan_and_chance_are_marked(bench):
    run = bench(
        SUITE
        + """
        options.wild = {method = "duq", recipe = {learning_rate = 1e30, max_gradient_norm = 0}}
        options.idle = {method = "softmax", recipe.learning_rate = 1e-12}
        """,
        methods=["softmax", "wild", "idle"],
    )
    assert [(p.method, p.kind) for p in run.record.problems] == [
        ("wild", "failed"),
        ("idle", "chance"),
    ]
    assert "The loss became" in run.record.problems[0].reason
    assert run.record.benchmarks["digits"].methods["idle"].recipe == {"learning_rate": 1e-12}


def test_always_guessing_a_large_class_is_chance():
    labels = np.array([0] * 95 + [1] * 5)
    assert at_chance(np.zeros(100, int), labels, 2)
    assert not at_chance(labels, labels, 2)
    assert not at_chance(np.array([0, 0, 1, 1]), np.array([0, 0, 1, 1]), 2)


def test_the_same_images_as_id_and_ood_give_a_half(bench, monkeypatch, tmp_path):
    monkeypatch.setenv("UQBENCH_DATA", str(tmp_path))
    digits = load_digits()
    images = (digits.images * 15).astype(np.uint8)
    for name, rows in [("mnist-train", slice(1500)), ("mnist-test", slice(1500, None))]:
        np.savez(tmp_path / name, images=images[rows], labels=digits.target[rows])
    in_colour = images[1500:, :, :, None].repeat(3, axis=3)
    np.savez(tmp_path / "svhn-test", images=in_colour, labels=digits.target[1500:])
    run = bench(SUITE.replace('"digits"', '"mnist"') + "ood = ['svhn']\nvalidation_size = 100")
    assert run.results.query("metric == 'auroc'")["value"].tolist() == [0.5] * 4


def test_duqs_entropy_can_be_a_method_of_its_own(bench):
    entropy = 'options.duq-entropy = { like = "duq", score = "entropy" }'
    run = bench(SUITE + entropy, methods=["duq", "duq-entropy"])
    np.testing.assert_allclose(column(run, "duq-entropy"), column(run, "duq", "aleatoric"), 1e-5)
    assert not np.allclose(column(run, "duq-entropy"), column(run, "duq"))


def test_a_rule_scores_another_methods_features(bench):
    run = bench(SUITE, methods=["duq", "mahalanobis", "mahalanobis@duq"])
    assert (column(run, "mahalanobis@duq", "prediction") == column(run, "duq", "prediction")).all()
    for other in ("duq", "mahalanobis"):
        assert not np.allclose(column(run, "mahalanobis@duq"), column(run, other))
    assert not [job for job in bench.jobs if "train" in job and "@" in job]


@pytest.mark.parametrize(
    ("label", "reason"),
    [
        ("duq@softmax", "not a post-hoc rule"),
        ("mahalanobis@ensemble", "has 2 networks"),
        ("mahalanobis@softmax", "trains no network of its own"),
        ("softmax@duq", "needs a softmax classifier's logits"),
        ("mahalanobis@mahalanobis@duq", "cannot be nested"),
    ],
)
def test_a_senseless_pairing_is_refused_with_the_reason(bench, label, reason):
    with pytest.raises(BadInput, match=reason):
        bench(SUITE, methods=[label])


def test_a_data_set_and_a_network_come_from_a_plugin(bench, write):
    plugin = """
        import numpy as np
        from timm.models import register_model
        from torch import nn
        from uqbench import Data, Dataset

        class Shades(Dataset):
            name = "shades"

            def load(self, split):
                labels = np.arange(90) % 3
                noise = np.random.default_rng(len(split)).integers(0, 40, (90, 4, 4))
                return Data((noise + 100 * labels[:, None, None]).astype(np.uint8), labels)

        @register_model
        def shade_net(pretrained=False, **settings):
            return nn.Sequential(nn.Flatten(), nn.Linear(16, 5))
    """
    suite = "benchmarks.shades = {train = 'shades', backbone = 'shade_net', epochs = 20}"
    run = bench(suite, methods=["softmax"], plugins=(write("one/shades.py", plugin),))
    assert value(run, "softmax", "accuracy") == 1
    with pytest.warns(UserWarning, match="Overwriting"):
        edited = write("two/shades.py", plugin.replace("16, 5", "16, 6"))
        bench(suite, methods=["softmax"], plugins=(edited,))
    assert bench.jobs[0] == "train classifier, seed 0"


@pytest.mark.slow
def test_a_saved_method_gives_the_same_scores_in_a_new_process(bench, tmp_path):
    from uqbench.experiment.configured import ConfiguredMethod
    from uqbench.experiment.preparing import prepare
    from uqbench.experiment.schema import Benchmark
    from uqbench.jobs.fitted import Fitted
    from uqbench.plugins.registry import load_registry
    from uqbench.sources.trained import Trained

    registry = load_registry()
    prepared = prepare("digits", Benchmark(train="digits", epochs=1), registry, tmp_path)
    source = Trained(prepared, registry, Cache(), torch.device("cpu"))
    duq = ConfiguredMethod(
        method="duq", options={"length_scale": 0.37, "centroid_size": 9}, recipe={}
    )
    pairing = ConfiguredMethod(method="mahalanobis", options={"ridge": 0.5}, recipe={}, host=duq)
    ensemble = ConfiguredMethod(method="ensemble", options={"members": 2}, recipe={})
    inputs, expected = torch.linspace(-1, 1, 192).reshape(3, 1, 8, 8), []
    for number, configured in enumerate([duq, pairing, ensemble]):
        method = Fitted(source, configured, 0).method
        method.save(tmp_path / str(number))
        expected.append(predict_inputs(method, inputs).uncertainty.tolist())
    assert Method.load(tmp_path / "1").ridge == 0.5
    program = (
        "import torch, uqbench; from uqbench.training.inference import predict_inputs\n"
        "inputs = torch.linspace(-1, 1, 192).reshape(3, 1, 8, 8)\n"
        "print([predict_inputs(uqbench.Method.load(n), inputs).uncertainty.tolist()"
        " for n in '012'])"
    )
    printed = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path)
    np.testing.assert_allclose(json.loads(printed), expected, rtol=1e-12)


def test_a_plugin_keeps_a_name_that_was_built_in_later(bench, write, monkeypatch):
    import timm

    plugin = """
        import numpy as np
        from uqbench import Data, Dataset

        class Mine(Dataset):
            name = "textures"

            def load(self, split):
                pixels = np.random.default_rng(len(split)).integers(0, 256, (30, 4, 4), "u1")
                return Data(pixels, np.arange(30) % 3)
    """
    made = []

    def resnet20(pretrained=False, **settings):
        made.append(torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(16, 5)))
        return made[-1]

    resnet20.__module__ = "timm.models"
    monkeypatch.setitem(timm.models._registry._model_entrypoints, "resnet20", resnet20)
    suite = "benchmarks.mine = {train = 'textures', backbone = 'resnet20', epochs = 1}"
    run = bench(suite, methods=["softmax"], plugins=(write("mine.py", plugin),))
    assert made and len(run.samples) == 30


def test_a_data_set_that_raises_fails_only_its_benchmark(bench, write):
    plugin = """
        from uqbench import Dataset

        class Lost(Dataset):
            name = "lost"

            def load(self, split):
                open("no-such-file")
    """
    suite = SUITE + "[benchmarks.other]\ntrain = 'lost'"
    run = bench(suite, methods=["softmax"], plugins=(write("lost.py", plugin),))
    assert [(p.kind, p.benchmark) for p in run.record.problems] == [("failed", "other")]
    assert set(run.results["benchmark"]) == {"digits"}


TWO = """
    [benchmarks.one]
    train = "digits"
    backbone = "mlp"
    epochs = 3
    methods = {}
    [benchmarks.two]
    train = "digits"
    backbone = "mlp"
    epochs = 3
    methods = ["energy"]
"""


@pytest.mark.parametrize(
    ("listed", "ran"),
    [(["rule"], {"one"}), (["softmax"], {"one", "two"})],
    ids=["named", "unnamed"],
)
def test_a_plugin_that_the_suite_places_runs_only_there(bench, write, listed, ran):
    run = bench(TWO.format(listed), plugins=rule(write))
    assert set(run.results.query("method == 'rule'")["benchmark"]) == ran


def test_a_job_that_two_benchmarks_share_is_counted_once(bench, cache):
    bench(TWO.format(["softmax"]))
    assert [job.split()[0] for job in bench.jobs] == ["train", "score", "score"]
