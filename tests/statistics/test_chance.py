import numpy as np

from uqbench.statistics.chance import why_at_chance

CLASSES = ["bent", "ok"]
SKEWED, EVEN = np.repeat([0, 1], [5, 95]), np.repeat([0, 1], 50)


def test_always_predicting_the_large_class_names_the_imbalance():
    message = why_at_chance(np.ones(100, int), SKEWED, SKEWED, CLASSES)
    assert "accuracy is 0.950" in message
    assert "imbalanced: 95% of the training data is 'ok'" in message
    assert "imbalanced" in why_at_chance(np.ones(100, int), EVEN, SKEWED, CLASSES)


def test_other_failures_are_not_blamed_on_imbalance():
    plain = "It is no better than chance: its accuracy is {:.3f}."
    assert why_at_chance(np.ones(100, int), EVEN, EVEN, CLASSES) == plain.format(0.5)
    assert why_at_chance(np.zeros(100, int), SKEWED, SKEWED, CLASSES) == plain.format(0.05)
