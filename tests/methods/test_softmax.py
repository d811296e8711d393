import math

import numpy as np
import pytest
import scipy.special
import scipy.stats
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from uqbench.methods.ensemble import Ensemble
from uqbench.methods.softmax import Softmax

from uqbench import Outputs, Query, log_probabilities, metrics

LOGITS = arrays(np.float64, (3, 4, 5), elements=st.floats(-20, 20))  # (members, batch, classes)


def predict(method, logits):
    return method.predict(
        Query(None, lambda member: Outputs(None, torch.as_tensor(logits[member])))
    )


@given(LOGITS)
def test_softmax_is_the_entropy_of_the_probabilities(logits):
    expected = scipy.stats.entropy(scipy.special.softmax(logits[0], axis=1), axis=1)
    np.testing.assert_allclose(predict(Softmax(), logits).uncertainty, expected, atol=1e-12)


@given(LOGITS)
def test_the_ensemble_is_the_entropy_of_the_mean_probabilities(logits):
    mean = scipy.special.softmax(logits, axis=2).mean(axis=0)
    prediction = predict(Ensemble(members=3), logits)
    np.testing.assert_allclose(prediction.log_probabilities.exp(), mean, atol=1e-12)
    np.testing.assert_allclose(
        prediction.uncertainty, scipy.stats.entropy(mean, axis=1), atol=1e-12
    )


@pytest.mark.parametrize("method", [Softmax(), Ensemble()])
def test_very_confident_predictions_do_not_tie(method):
    logits = torch.tensor([[130.0, 0], [125, 0], [120, 0], [110, 0]])
    uncertainty = predict(method, [logits] * 5).uncertainty
    assert metrics.auroc(uncertainty[:2], uncertainty[2:]) == 1
    assert uncertainty[0] == pytest.approx(131 * math.exp(-130), abs=0, rel=1e-9)


def test_the_largest_log_probability_keeps_its_digits():
    assert log_probabilities(torch.tensor([130.0, 0]))[0] == pytest.approx(
        -math.exp(-130), abs=0, rel=1e-9
    )
