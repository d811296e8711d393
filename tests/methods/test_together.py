"""What several methods have to get right."""

import subprocess
import sys

import pytest
import torch

from uqbench import BadInput, metrics
from uqbench.experiment.configured import Labels
from uqbench.plugins.registry import load_registry
from uqbench.store.tensors import load_state, save_state
from uqbench.training.inference import predict_inputs

ON_FEATURES = ["knn", "relative-mahalanobis", "vim", "react", "ddu", "sngp"]
TRAINED = ["mc-dropout", "sngp", "ddu", "due", "outlier-exposure"]
CHANGED = {
    "energy": {"temperature": 3},
    "react": {"quantile": 0.5},
    "knn": {"neighbours": 9, "normalise": False},
    "relative-mahalanobis": {"ridge": 0.1},
    "vim": {"dimension": 5},
    "odin": {"step": 0.05},
    "mc-dropout": {"samples": 3, "score": "mutual-information"},
    "sngp": {"random_features": 32, "score": "variance"},
    "ddu": {"ridge": 0.1},
    "due": {"kernel": "matern-3/2", "inducing_points": 5},
    "outlier-exposure": {"outlier_weight": 2},
}
BRIEFLY = {"recipe": {"max_steps": 2, "batch_size": 8}}


def some_inputs(fitted, subset=None, count=8):
    subset = subset or fitted.source.prepared.splits["test"]
    return fitted.source.split(subset).take(torch.arange(count))[0]


@pytest.mark.parametrize("name", ON_FEATURES)
def test_few_samples_a_constant_column_and_a_class_of_one_give_finite_scores(on_features, name):
    torch.manual_seed(0)
    features, queries = torch.randn(30, 512).split(20)
    features[:, 0] = 1
    method = on_features(name, features, torch.tensor([0] * 10 + [1] * 9 + [2]))
    scores = predict_inputs(method, queries).uncertainty
    assert scores.isfinite().all() and len(scores.unique()) == 10


@pytest.mark.parametrize("name", ON_FEATURES)
def test_features_that_have_collapsed_give_finite_scores(on_features, name):
    method = on_features(name, torch.zeros(10, 4), torch.arange(10) % 2)
    assert predict_inputs(method, torch.eye(5, 4)).uncertainty.isfinite().all()


@pytest.mark.parametrize("name", ["knn", "relative-mahalanobis", "ddu"])
def test_the_scale_of_the_features_does_not_matter(on_features, clusters, name):
    features, labels, queries = clusters
    aurocs = set()
    for scale in (1e-3, 1, 1e3):
        method = on_features(name, scale * features[::2], labels[::2])
        scores = [predict_inputs(method, scale * x).uncertainty for x in (features[1::2], queries)]
        aurocs.add(metrics.auroc(*scores))
    assert len(aurocs) == 1 and aurocs.pop() > 0.5


@pytest.mark.parametrize("name", ["max-probability", "temperature", *list(CHANGED)[:6]])
def test_post_hoc_methods_keep_the_classifiers_predictions(on_digits, name):
    softmax, other = on_digits("softmax"), on_digits(name)
    test = softmax.source.prepared.splits["test"]
    classes = [f.predict(test)[0].log_probabilities.argmax(dim=1) for f in (softmax, other)]
    assert classes[0].equal(classes[1])


@pytest.mark.parametrize(
    "label",
    [
        *(f"{rule}@duq" for rule in ("energy", "max-probability", "temperature", "odin", "vim")),
        *("react@duq", "react@sngp", "vim@sngp", "energy@due", "sngp@duq", "knn@energy"),
    ],
)
def test_a_senseless_pairing_is_refused(label):
    with pytest.raises(BadInput, match="makes no sense"):
        Labels(load_registry(), [], {}).resolve(label)


@pytest.mark.slow
@pytest.mark.parametrize(
    "label", ["knn@due", "react@ddu", "odin@sngp", "vim@mc-dropout", "energy@outlier-exposure"]
)
def test_a_sensible_pairing_tells_unseen_digits_apart(on_digits, label):
    fitted = on_digits(label)
    prepared = fitted.source.prepared
    sets = prepared.splits["test"], prepared.ood["held-out"]
    assert metrics.auroc(*(fitted.predict(subset)[0].uncertainty for subset in sets)) > 0.7


@pytest.mark.slow
def test_changed_options_survive_saving_and_a_new_process(on_digits, tmp_path):
    expected = {}
    for name, options in CHANGED.items():
        fitted = on_digits(name, options, **BRIEFLY)
        fitted.method.save(tmp_path / name)
        inputs = some_inputs(fitted)
        expected[name] = predict_inputs(fitted.method, inputs).uncertainty
    save_state(tmp_path / "given", {"inputs": inputs, "names": list(CHANGED)})
    code = """if True:
        from pathlib import Path
        from uqbench import Method
        from uqbench.training.inference import predict_inputs
        from uqbench.store.tensors import load_state, save_state
        inputs, names = load_state(Path("given")).values()
        found = {name: predict_inputs(Method.load(name), inputs).uncertainty for name in names}
        save_state(Path("found"), found)
    """
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
    torch.testing.assert_close(load_state(tmp_path / "found"), expected, rtol=1e-4, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("name", TRAINED)
@pytest.mark.parametrize("backbone", ["mlp", "frozen", "test_vit", "test_efficientnet"])
def test_trained_methods_train_on_every_kind_of_network(on_digits, name, backbone):
    from uqbench.training.loop import Trainer

    timm = backbone.startswith("test_")
    keys = {"backbone": backbone, "size": 32, **BRIEFLY}
    source = on_digits("softmax", **keys if timm else {"backbone": "mlp", "epochs": 15}).source
    prepared, method = source.prepared, load_registry().method(name)()
    train, auxiliary = (source.split(prepared.splits[key]) for key in ("train", "auxiliary"))
    torch.manual_seed(0)
    body = source.architecture.backbone()
    if backbone == "frozen":
        body.layers = torch.nn.Flatten()  # no weights, and as many pixels as the MLP is wide
    model = method.build(body, len(prepared.classes))
    Trainer(model, train, source.recipe, 0, auxiliary).run()
    assert all(p.grad is not None and p.grad.isfinite().all() for p in model.parameters())
    inputs, labels = train.take(torch.arange(100))
    logits = model(inputs).logits
    assert logits.isfinite().all()
    assert timm or (logits.argmax(dim=1) == labels).float().mean() > 0.9
