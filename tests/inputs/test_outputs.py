import numpy as np
import pytest
import torch
from scipy.special import expit, log_softmax, softmax

from uqbench.inputs.kinds import open_user_data
from uqbench.inputs.outputs.checking import checked_outputs
from uqbench.inputs.outputs.kind import ClassifierOutputs
from uqbench.inputs.rows.kind import Rows
from uqbench.messages.errors import BadInput

RANDOM = np.random.default_rng(0)
FEATURES, WEIGHT, BIAS = RANDOM.normal(size=(30, 5)), RANDOM.normal(size=(3, 5)), [1.0, -2.0, 0.5]
LOGITS = FEATURES @ WEIGHT.T + BIAS
LABELS = np.arange(30) % 3
OUTPUTS = ClassifierOutputs.model_construct()
WHOLE = {"features": FEATURES, "logits": LOGITS, "labels": LABELS}
HEAD = {"head_weight": WEIGHT, "head_bias": BIAS}


@pytest.fixture
def archive(tmp_path):
    def open_arrays(arrays, labelled=True, **options):
        np.savez(tmp_path / "a.npz", **{k: v for k, v in arrays.items() if v is not None})
        return open_user_data(tmp_path / "a.npz", labelled=labelled, **options)

    return open_arrays


@pytest.mark.parametrize(
    "change",
    [{}, {"head_weight": WEIGHT.T}, {"logits": None}, {"features": FEATURES[..., None, None]}],
)
def test_features_and_logits_lie_side_by_side(archive, change):
    source = archive(WHOLE | HEAD | change)
    inputs = source.load("train", OUTPUTS).inputs
    assert (inputs.dtype, source.layout.width, source.layout.classes) == (np.float32, 5, 3)
    np.testing.assert_allclose(inputs, np.hstack([FEATURES, LOGITS]), atol=1e-5)
    np.testing.assert_allclose(source.layout.head[0], WEIGHT, atol=1e-6)


def test_labels_index_the_logits_in_splits_that_lack_classes(archive):
    arrays = {"train_logits": LOGITS[:2], "train_labels": [2, 2]}
    source = archive(arrays | {"logits_test": LOGITS[2:3], "labels_test": [1.0]})
    assert (source.class_names, source.layout.width) == (["0", "1", "2"], 0)
    assert [source.load(split, OUTPUTS).labels.tolist() for split in source.splits] == [[2, 2], [1]]


def test_class_names_follow_the_logits(archive):
    source = archive({"logits": LOGITS[:2], "labels": ["a", "z"], "classes": ["z", "m", "a"]})
    assert source.load("train", OUTPUTS).labels.tolist() == [2, 0]


@pytest.mark.parametrize("logit", [LOGITS[:, 0], LOGITS[:, :1]])
def test_one_logit_is_two_classes(archive, logit):
    arrays = {"logits": logit, "labels": LABELS > 0, "head_weight": WEIGHT[0], "head_bias": BIAS[0]}
    source = archive(WHOLE | arrays)
    logits = source.load("train", OUTPUTS).inputs[:, 5:]
    np.testing.assert_allclose(softmax(logits, axis=1)[:, 1], expit(LOGITS[:, 0]), atol=1e-6)
    weight, bias = source.layout.head
    np.testing.assert_allclose(FEATURES @ weight.T + bias, logits, atol=1e-5)


@pytest.mark.parametrize("squashed", [softmax, log_softmax])
def test_probabilities_never_get_a_second_softmax(squashed):
    inputs, _, notes = checked_outputs(None, squashed(LOGITS * 50, axis=1), None, None, "test")
    np.testing.assert_allclose(softmax(inputs, axis=1), softmax(LOGITS * 50, axis=1), atol=1e-6)
    assert "probabilities" in notes[0]


def test_a_head_that_ran_in_bfloat16_fits():
    features, weight, bias = (torch.tensor(each).bfloat16() for each in (FEATURES, WEIGHT, BIAS))
    logits = (features @ weight.T + bias).float().numpy()
    inputs, _, _ = checked_outputs(FEATURES, logits, WEIGHT, BIAS, "test")
    np.testing.assert_array_equal(inputs[:, 5:], logits)


def test_every_unused_array_is_named(archive):
    extra = {"images": np.zeros((30, 2, 2), "u1"), "paths": np.array([None])}
    assert archive(WHOLE | extra).notes == ["a.npz: did not use 'images', 'paths'."]
    as_data = archive(WHOLE, logits=False)
    assert (as_data.kind, as_data.native_shape()) == (Rows, (5,))
    assert as_data.notes == ["a.npz: did not use 'logits'."]


def test_a_row_that_is_not_finite_is_refused_or_skipped(archive):
    logits = np.where(np.arange(30)[:, None] == 4, np.nan, LOGITS)
    with pytest.raises(BadInput, match="row 4"):
        checked_outputs(FEATURES, logits, WEIGHT, BIAS, "test")
    data = archive(WHOLE | HEAD | {"logits": logits}, skip_bad=True).load("train", OUTPUTS)
    assert data.ids[3:5] == ["3", "5"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (HEAD | {"features": FEATURES[::-1]}, "does not give its logits"),
        (HEAD | {"logits": softmax(LOGITS, axis=1)}, "before any softmax"),
        ({"head_weight": WEIGHT}, "Include `head_bias`"),
        ({"head_bias": BIAS}, "no `head_weight`"),
        ({"head_weight": WEIGHT[:2]}, r"\(2, 5\), not \(3, 5\)"),
        (HEAD | {"head_bias": [0, 0]}, "2 values, for 3 logits"),
        ({"labels": LABELS + 1}, "label 3, but with 3 logits"),
        ({"labels": ["cat"] * 30}, "label 'cat'"),
        ({"classes": ["a", "b"]}, "2 names"),
        ({"logits": LOGITS[1:]}, "30 rows of features, 29 of logits"),
        ({"logits": expit(LOGITS[:, 0])}, "seem to be probabilities"),
        ({"features": np.zeros((30, 5, 7, 7))}, "rows of numbers"),
    ],
)
def test_faults_in_outputs_are_named(archive, change, message):
    with pytest.raises(BadInput, match=message):
        archive(WHOLE | change)


def test_a_split_without_logits_is_refused(archive):
    arrays = {f"train_{key}": value for key, value in WHOLE.items()}
    with pytest.raises(BadInput, match=r"\(test\) needs `logits`"):
        archive(arrays | {"test_features": FEATURES, "test_labels": LABELS})
