"""Covariances of wide features, in float32 only where that harms no eigenvalue."""

import pytest
import torch
from uqbench.methods import _products

from uqbench.training.inference import predict_inputs


@pytest.fixture(autouse=True)
def small(monkeypatch):
    monkeypatch.setattr(_products, "LONG", 0)
    monkeypatch.setattr(_products, "BAND", 24)


def rows_with(spectrum, count=3000, width=64):
    """The largest eigenvalue of their covariance is about so many times the smallest."""
    torch.manual_seed(0)
    turn = torch.linalg.qr(torch.randn(width, width))[0]
    return torch.randn(count, width) * spectrum ** -torch.linspace(0, 0.5, width) @ turn


@pytest.mark.parametrize(
    ("rows", "dtype"),
    [
        (rows_with(1e4), torch.float32),
        (rows_with(1e4) * (torch.arange(64) > 3), torch.float32),  # with dead units
        (rows_with(1e7), torch.float64),
        (rows_with(10)[:, torch.arange(64) % 50], torch.float64),  # with copied units
        (rows_with(10) * 1e20, torch.float64),  # whose squares overflow
        (rows_with(10) * torch.where(torch.arange(64) > 3, 1, 1e-30), torch.float32),
    ],
)
def test_every_eigenvalue_is_that_of_float64(rows, dtype):
    total, used = _products.scatter(lambda kind: rows.to(kind).split(1024), len(rows), rows)
    actual, expected = map(torch.linalg.eigvalsh, (total, rows.double().T @ rows.double()))
    assert used == dtype and total.equal(total.T)
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-13 * float(expected[-1]))


@pytest.mark.parametrize("name", ["mahalanobis", "mahalanobis++", "relative-mahalanobis", "vim"])
def test_scores_are_those_of_float64(on_features, monkeypatch, name):
    labels = torch.arange(3000) % 3
    features = rows_with(1e4) + 1 + 0.1 * torch.eye(3, 64)[labels]
    scores = []
    for long in 0, 2**99:
        monkeypatch.setattr(_products, "LONG", long)
        torch.manual_seed(0)
        method = on_features(name, features, labels)
        scores.append(predict_inputs(method, 1.01 * features[:100]).uncertainty)
    assert scores[0].equal(scores[1]) == (name == "relative-mahalanobis")
    torch.testing.assert_close(*scores, rtol=1e-4, atol=1e-4 * float(scores[1].abs().median()))
