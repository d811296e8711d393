import numpy as np
import pytest
from scipy.special import log_softmax

from uqbench.statistics.conformal import largest_loss, set_columns


def test_a_set_holds_the_classes_that_are_as_probable_as_the_threshold():
    largest = largest_loss(-np.log(np.linspace(0.1, 1, 19)))  # the 18th of 19 losses: p = 0.15
    logs = np.log([[0.7, 0.16, 0.14], [0.9, 0.05, 0.05]])
    columns = set_columns(logs, np.array([1, 2]), largest)
    assert columns["set_size"].tolist() == [2, 1] and columns["covered"].tolist() == [1, 0]


def test_too_few_held_out_inputs_give_sets_of_all_classes():
    assert largest_loss(np.ones(8)) == np.inf and largest_loss(np.ones(9)) == 1


@pytest.mark.parametrize("held_out", [19, 99])
def test_nine_in_ten_new_inputs_are_covered_by_a_badly_calibrated_classifier(held_out):
    random, covered = np.random.default_rng(0), []
    for _ in range(1000):
        labels = random.integers(5, size=held_out + 50)
        logs = log_softmax(9 * random.normal(np.eye(5)[labels]), axis=1)
        largest = largest_loss(-logs[range(held_out), labels[:held_out]])
        covered.append(set_columns(logs[held_out:], labels[held_out:], largest)["covered"])
    assert np.mean(covered) == pytest.approx(0.9, abs=0.007)
