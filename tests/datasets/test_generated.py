import numpy as np
import pytest
from scipy.stats import norm
from uqbench.datasets import noise
from uqbench.datasets.mnist import NegativeMNIST


@pytest.mark.parametrize(
    ("dataset", "cumulative"),
    [(noise.UniformNoise, lambda value: value), (noise.GaussianNoise, norm(0.5, 1).cdf)],
)
def test_noise_is_seeded_and_has_its_distribution(dataset, cumulative, monkeypatch):
    monkeypatch.setattr(noise, "COUNT", 50)
    images = dataset().load("test").inputs
    np.testing.assert_array_equal(images, dataset().load("test").inputs)
    for level in (0, 60, 127, 254):
        assert (images <= level).mean() == pytest.approx(cumulative((level + 0.5) / 255), abs=0.005)


def test_negative_mnist_inverts_the_stored_mnist(tmp_path, monkeypatch):
    monkeypatch.setenv("UQBENCH_DATA", str(tmp_path))
    np.savez(tmp_path / "mnist-test.npz", images=np.array([[[0, 55, 255]]], np.uint8), labels=[7])
    assert NegativeMNIST().load("test").inputs.tolist() == [[[255, 200, 0]]]
