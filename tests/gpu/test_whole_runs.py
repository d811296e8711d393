"""Every method, resuming, export and `compare` on CUDA, against the CPU's scores."""

import numpy as np
import pytest
import torch
from sklearn.datasets import load_digits
from typer.testing import CliRunner

import uqbench
from uqbench.cli import app
from uqbench.jobs.checks import Checker, Subject
from uqbench.jobs.fitted import Fitted
from uqbench.plugins.registry import load_registry
from uqbench.training.inference import predict_inputs

pytestmark = pytest.mark.gpu
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


@pytest.fixture(scope="module")
def checker(tmp_path_factory):
    return Checker(tmp_path_factory.mktemp("cuda"))


def assert_alike(actual, expected):
    """All but a few: a clipped feature or a gradient's sign may flip with the rounding."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert np.isclose(actual, expected, rtol=1e-3, atol=1e-2 * expected.std()).mean() > 0.9


@pytest.mark.parametrize("label", [*load_registry().methods, "knn@duq"])
def test_a_method_that_was_trained_on_cuda_scores_alike_on_the_cpu(checker, label, tmp_path):
    subject = Subject(checker, label)
    source = checker.source(checker.folder, device=torch.device(DEVICE))
    fitted = Fitted(source, subject.configured, 0)
    fitted.method.save(tmp_path / "method")
    expected = predict_inputs(uqbench.Method.load(tmp_path / "method"), subject.inside)
    assert_alike(fitted.predict(subject.sets[0])[0].uncertainty[:16], expected.uncertainty)


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_training_resumes(checker, tmp_path, precision):
    source = checker.source(tmp_path, 6, torch.device(DEVICE))
    source.recipe = source.recipe.model_copy(update={"precision": precision})

    def weights(steps, checkpoint):
        trainer = source.trainer(Subject(checker, "duq").configured, 0, 0)
        trainer.steps, trainer.checkpoint_seconds = steps, 0
        trainer.run(checkpoint=checkpoint)
        return torch.cat([each.detach().flatten() for each in trainer.model.parameters()])

    half, whole = weights(3, tmp_path / "checkpoint"), weights(6, None)
    assert (weights(6, tmp_path / "checkpoint") - whole).norm() < 0.1 * (half - whole).norm()


def test_a_run_in_a_worker_exports_a_detector_for_either_device(tmp_path, cache):
    out, folder = str(tmp_path / "run"), str(tmp_path / "detector")
    data = {"train": "digits", "ood": "photo-patches"}
    run = uqbench.run(**data, methods="mc-dropout", device=DEVICE, workers=1, out=out)
    assert not [each for each in run.record.problems if each.kind == "failed"]
    exported = CliRunner().invoke(app, ["export", out, "--out", folder])
    assert exported.exit_code == 0, exported.output
    images = (load_digits().images[:50] * 15).astype("u1")
    assert_alike(
        *(
            uqbench.load_detector(folder, device=device).predict(images)["uncertainty"]
            for device in (DEVICE, "cpu")
        )
    )


def test_workers_share_the_device_and_the_report_says_so(tmp_path, cache):
    data = {"train": "digits", "ood": "photo-patches", "methods": "softmax,duq", "max_steps": 60}
    run = uqbench.run(**data, device=DEVICE, workers=2, out=tmp_path / "run")
    assert {each.method for each in run.record.scores} == {"softmax", "duq"}
    shared = DEVICE == "cuda" and torch.cuda.device_count() == 1
    assert ("Workers shared a GPU" in (tmp_path / "run" / "report.md").read_text()) == shared


def test_rounds_of_labelling_learn_as_on_the_cpu(tmp_path, cache):
    flags = {"train": "digits", "active": (30, 30, 1), "backbone": "bald-cnn", "size": 16}
    flags |= {"methods": "badge,core-set,typiclust,power-bald", "max_steps": 200, "epochs": 5}
    runs = [
        uqbench.run(**flags, device=x, out=tmp_path / str(at))
        for at, x in enumerate((DEVICE, "cpu"))
    ]
    assert not [each for each in runs[0].record.problems if each.kind != "warning"]
    actual, expected = (each.active["accuracy"] for each in runs)
    assert actual.mean() == pytest.approx(expected.mean(), abs=0.08) and actual.min() > 0.4


def test_compare_gives_the_cpus_scores_and_leaves_the_model_where_it_was():
    torch.manual_seed(0)
    nn = torch.nn
    layers = nn.Conv2d(1, 8, 3), nn.ReLU(), nn.Flatten(), nn.Linear(288, 16), nn.ReLU()
    model = nn.Sequential(*layers, nn.Linear(16, 3))
    inputs = torch.randn(3, 300, 1, 8, 8)
    model[-1].bias.data -= model(inputs[0]).mean(dim=0).detach()  # so that it predicts every class
    splits = zip(("train", "validation", "test"), inputs, strict=True)
    sets = {name: (each, model(each).argmax(dim=1)) for name, each in splits}
    sets["ood"] = {"loud": 2 * torch.randn(300, 1, 8, 8)}
    runs = [uqbench.compare(model, **sets, device=device) for device in (DEVICE, "cpu")]
    assert next(model.parameters()).is_cpu
    actual, expected = (dict([*run.samples.groupby("method")["uncertainty"]]) for run in runs)
    assert actual.keys() == expected.keys() == set(load_registry().post_hoc)
    for method in expected:
        assert_alike(actual[method], expected[method])


@pytest.mark.parametrize(
    ("method", "keys"),
    [("knn", {}), ("duq", {"fine_tune": True}), ("odin", {"fine_tune": True})],
)
def test_texts_score_on_the_cpu_as_in_their_run(tmp_path, tiny_encoder, intents, method, keys):
    files = {key: tmp_path / f"{key}.csv" for key in ("train", "ood")}
    intents(240).to_csv(files["train"], index=False)
    (chatter := intents(40, 1, ["animals"])).to_csv(files["ood"], index=False)
    out, folder = str(tmp_path / "run"), str(tmp_path / "detector")
    run = uqbench.run(
        **files, **keys, backbone=f"hf:{tiny_encoder}", methods=method, device=DEVICE, out=out
    )
    assert CliRunner().invoke(app, ["export", out, "--out", folder]).exit_code == 0
    for device in DEVICE, "cpu":
        found = uqbench.load_detector(folder, device=device).predict(chatter)
        assert_alike(found["uncertainty"], run.samples.query("is_ood")["uncertainty"])
