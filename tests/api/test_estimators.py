"""`compare` and `fit` on scikit-learn's classifiers."""

import json
import pickle
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.special import logsumexp
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, SGDClassifier
from sklearn.metrics.pairwise import cosine_similarity
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import LinearSVC

from uqbench import BadInput, compare, fit, load_detector
from uqbench.inputs.outputs.feature_space import WIDEST_SPARSE, FeatureSpace
from uqbench.networks.given_estimators import GivenEstimator

NAMES = np.array(["oak", "ash", "elm"])


def rows(count, seed, shift=0.0):
    """The last column is a thousandth of the others, and only it tells the shifted rows."""
    random, labels = np.random.default_rng(seed), np.arange(count) % 3
    values = random.normal(size=(count, 4)) + 3 * np.eye(3, 4)[labels] + [0, 0, 0, shift]
    return values * [1, 1, 10, 0.001], NAMES[labels]


def table(count, seed, shift=0.0):
    values, labels = rows(count, seed, shift)
    frame = pd.DataFrame(values, columns=[*"abcd"]).assign(tree=labels)
    frame.loc[::9, "a"] = np.nan
    return frame.assign(soil=pd.Categorical(np.array(["clay", "sand"])[np.arange(count) % 2]))


@pytest.fixture(scope="module")
def data():
    train = rows(150, 0)
    model = LogisticRegression(max_iter=500).fit(*train)
    return SimpleNamespace(train=train, test=rows(90, 1), far=rows(60, 2, 8)[0], model=model)


def scores(run, method, ood=False):
    samples = run.samples
    return samples[(samples["method"] == method) & (samples["is_ood"] == ood)]


def auroc(run, method):
    return run.results.query("metric == 'auroc' and method == @method")["value"].item()


def skipped(run):
    return {x.method: x.reason for x in run.record.problems if x.kind == "skipped"}


def test_a_linear_classifier_gives_its_own_logits_and_features_of_one_scale(data):
    before, methods = pickle.dumps(data.model), ["max-probability", "energy", "knn", "vim"]
    sets = {"train": data.train, "test": data.test, "ood": {"far": data.far}}
    run = compare(data.model, **sets, methods=methods, options={"knn": {"normalise": False}})
    inputs, labels = data.test
    own = scores(run, "max-probability")
    np.testing.assert_allclose(own["confidence"], data.model.predict_proba(inputs).max(1), 1e-5)
    energy = -logsumexp(data.model.decision_function(inputs), axis=1)
    np.testing.assert_allclose(scores(run, "energy")["uncertainty"], energy, 1e-5)
    assert (own["prediction"] == own["label"]).mean() == data.model.score(inputs, labels)
    assert auroc(run, "knn") > 0.9 and not skipped(run)
    assert pickle.dumps(data.model) == before


@pytest.mark.parametrize(
    ("estimator", "classes", "linear"),
    [
        (make_pipeline(StandardScaler(copy=False), LogisticRegression()), 2, True),
        (LogisticRegression(max_iter=500), 2, True),
        (LinearDiscriminantAnalysis(), 3, True),
        (GridSearchCV(make_pipeline(StandardScaler(), LogisticRegression()), {}, cv=2), 3, True),
        (make_pipeline(StandardScaler(), SGDClassifier("log_loss", alpha=0.1)), 3, False),
        (CalibratedClassifierCV(make_pipeline(StandardScaler(), LinearSVC()), cv=2), 3, False),
        (GaussianNB(), 3, False),
    ],
)
def test_there_is_a_last_layer_only_where_its_softmax_gives_the_probabilities(
    estimator, classes, linear
):
    inputs, labels = (each[np.arange(150) % 3 < classes] for each in rows(150, 0))
    given, kept = GivenEstimator(estimator.fit(inputs.copy(), labels)), inputs.copy()
    given.examine(inputs, "train", training=True)
    features, logits = np.hsplit(next(given.outputs(inputs, "train")), [given.layout.width])
    np.testing.assert_array_equal(inputs, kept)
    found = np.exp(logits - logsumexp(logits, axis=1, keepdims=True))
    np.testing.assert_allclose(found, estimator.predict_proba(kept), atol=1e-5)
    assert (given.layout.head is not None) == linear
    if linear:
        weight, bias = given.layout.head
        np.testing.assert_allclose(features @ weight.T + bias, logits, atol=1e-4)


def test_boosted_trees_take_dataframes_with_gaps_and_categories():
    train, test = table(150, 0), table(90, 1)
    model = HistGradientBoostingClassifier(max_iter=5, categorical_features=["soil"])
    model.fit(train.drop(columns="tree"), train["tree"])
    ood = {"far": table(60, 2, 8)[["soil", *"dcba"]], "peat": table(60, 3).assign(soil="peat")}
    methods = ["mahalanobis", "energy", "vim"]
    run = compare(model, train=train, test=test, ood=ood, label="tree", methods=methods)
    assert run.results.query("metric == 'auroc'")["value"].min() > 0.95
    assert skipped(run).keys() == {"energy", "vim"}
    assert all("no softmax of a linear layer" in why for why in skipped(run).values())


def test_a_pipeline_for_texts_loses_only_its_copies_and_shows_the_texts(intents):
    train, test = intents(90), intents(45, 1)
    model = make_pipeline(TfidfVectorizer(), LogisticRegression()).fit(
        train["text"], train["label"]
    )
    test.loc[0, ["text", "label"]] = train.loc[0]
    animals = [*intents(30, 2, ["animals"])["text"]]
    run = compare(
        model,
        text="text",
        train=train,
        test=([*test["text"]], [*test["label"]]),
        ood={"a": animals},
        methods="knn",
    )
    assert len(scores(run, "knn")) == 44 and auroc(run, "knn") > 0.95
    assert {*run.thumbnails["text"]} & {*animals}


def test_wide_sparse_rows_keep_their_cosines():
    random = np.random.default_rng(0)
    places = np.repeat(np.arange(60), 20), random.zipf(1.3, 1200) % 200_000
    wide = sparse.csr_array((np.ones(1200), places), shape=(60, 200_000)).sign()
    features = FeatureSpace.of(wide, training=True).features(wide)
    assert features.shape == (60, WIDEST_SPARSE)
    assert np.abs(cosine_similarity(features) - cosine_similarity(wide)).mean() < 0.03


def test_columns_of_one_kind_stay_as_they_are():
    pixels = np.random.default_rng(0).integers(0, [3, 17, 17, 17, 17], (50, 5))
    np.testing.assert_array_equal(FeatureSpace.of(pixels, training=True).features(pixels), pixels)


def test_a_detector_keeps_its_estimator_and_opens_only_with_that_one(tmp_path):
    train, new = table(150, 0), pd.concat([table(5, 4), table(5, 5, 9)]).drop(columns="tree")
    columns = make_column_transformer((SimpleImputer(), [*"abcd"]), (OneHotEncoder(), ["soil"]))
    model = make_pipeline(columns, LogisticRegression(max_iter=500))
    stored = pickle.dumps(model.fit(train.drop(columns="tree"), train["tree"]))
    detector = fit("mahalanobis", model, train=train, validation=table(90, 1), label="tree")
    expected = model.predict(new)
    model.fit(train.drop(columns="tree")[:90], train["tree"][:90])
    answers = detector.predict(new)
    assert answers["prediction"].tolist() == [*expected]
    assert answers["accepted"][:5].sum() > 3 and not answers["accepted"][5:].any()

    detector.save(tmp_path)
    assert {x.suffix for x in tmp_path.glob("[!.]*")} == {".json", ".safetensors"}
    again = load_detector(tmp_path, model=pickle.loads(stored))
    pd.testing.assert_frame_equal(again.predict(new[new.columns[::-1]]), answers)
    for other, message in [(None, "model=model"), (model, "not the one"), (1, "predict_proba")]:
        with pytest.raises(BadInput, match=message):
            load_detector(tmp_path, model=other)
    with pytest.raises(BadInput, match="columns 'd', which the batch lacks"):
        again.predict(new.drop(columns="d"))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_an_estimator_is_known_again_in_another_process_after_use(tmp_path, intents):
    inputs, labels, texts = *rows(90, 0), intents(90)["text"]
    estimators = [
        RandomForestClassifier(3), HistGradientBoostingClassifier(max_iter=3), GaussianNB(),
        KNeighborsClassifier(), MLPClassifier(4, max_iter=5), CalibratedClassifierCV(LinearSVC()),
    ]  # fmt: skip
    pairs = [(each.fit(inputs, labels), inputs) for each in estimators]
    words = TfidfVectorizer(stop_words="english")
    pairs += [(make_pipeline(words, KNeighborsClassifier()).fit(texts, labels), texts)]
    (tmp_path / "all").write_bytes(pickle.dumps(pairs))
    script = f"""
import json, pickle
from uqbench.networks.given_estimators import GivenEstimator
pairs = pickle.load(open({str(tmp_path / "all")!r}, "rb"))
[model.predict_proba(inputs) for model, inputs in pairs]
print(json.dumps([GivenEstimator(model).weights for model, _ in pairs]))
"""
    first = [GivenEstimator(model).weights for model, _ in pairs]
    assert json.loads(subprocess.check_output([sys.executable, "-c", script])) == first
    others = [GivenEstimator(model.fit(x[:60], labels[:60])).weights for model, x in pairs]
    assert not {*others} & {*first}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x: {"model": LogisticRegression()}, "Fit it first"),
        (lambda x: {"model": LinearSVC().fit(*x.train)}, "no `predict_proba`"),
        (lambda x: {"model": [x.model, x.model]}, "comes alone"),
        (lambda x: {"test": x.test[0]}, "test needs labels"),
        (lambda x: {"test": (x.test[0], np.arange(90) % 3)}, "lacks: '0', '1', '2'"),
        (lambda x: {"test": (x.test[0], x.test[1][:5])}, "90 inputs, and 5 labels"),
        (lambda x: {"ood": {"far": x.far[:, :3]}}, "cannot take the OoD set far: X has 3 features"),
        (lambda x: {"ood": {"far": x.far * np.nan}}, "contains NaN"),
        (lambda x: {"ood": {"far": []}}, "no inputs in the OoD set far"),
        (lambda x: {"backbone": "mlp"}, "`backbone` is for DataFrames or strings"),
    ],
)
def test_bad_input_is_named(data, change, message):
    usual = {"model": data.model, "train": data.train, "test": data.test, "ood": {"far": data.far}}
    with pytest.raises(BadInput, match=message):
        compare(**usual | change(data), methods="softmax")
