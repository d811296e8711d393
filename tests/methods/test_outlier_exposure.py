import math

import pytest
import torch
from torch import nn
from uqbench.methods.outlier_exposure import OutlierExposure

from uqbench import Backbone, Batch


def test_the_loss_adds_the_outliers_cross_entropy_with_the_uniform():
    model = OutlierExposure().build(Backbone(nn.Identity(), 2), 2)
    model.head = nn.Identity()
    inputs, outliers = torch.tensor([[[0.8, 0.2]], [[0.9, 0.1]]]).log()
    loss = model.loss(Batch(inputs, torch.tensor([0]), 0, outliers))
    expected = -math.log(0.8) - 0.5 * (math.log(0.9) + math.log(0.1)) / 2
    assert loss.item() == pytest.approx(expected)


def test_it_ends_up_less_sure_of_outliers_than_the_plain_classifier(on_digits):
    doubts = {}
    for name in ("outlier-exposure", "max-probability"):
        fitted = on_digits(name)
        outliers = fitted.source.prepared.splits["auxiliary"].where(slice(0, None, 20))
        doubts[name] = fitted.predict(outliers)[0].uncertainty.mean()
    assert doubts["outlier-exposure"] > 0.75 > doubts["max-probability"]  # uniform would be 6/7
