import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from uqbench.statistics.threshold import HeldOut


def choose_threshold(scores, keep):
    return HeldOut(scores).threshold(keep)


def shortfall(keep, count):
    return HeldOut(range(count)).shortfall(keep)


@pytest.mark.parametrize("count", [19, 24, 99, 240])
def test_on_average_it_keeps_the_share_and_no_more_than_one_rank_over(count):
    draws = np.random.default_rng(0).uniform(size=(2000, count))
    kept = np.mean([choose_threshold(scores, 0.95) for scores in draws])
    assert 0.95 - 0.003 < kept < 0.95 + 1 / (count + 1)


def test_too_few_inputs_are_all_accepted_with_the_number_that_would_do():
    assert choose_threshold(np.arange(18.0), 0.95) == pytest.approx(17, rel=1e-3)
    assert "takes 19 " in shortfall(0.95, 18) and shortfall(0.95, 19) is None
    assert "takes 99 " in shortfall(0.99, 98) and "No number" in shortfall(1, 10**6)


@given(st.lists(st.integers(-5, 5), min_size=1, max_size=100), st.integers(1, 100))
def test_it_is_the_strictest_that_would_keep_the_share_with_one_more_input(scores, percent):
    scores = np.array(scores, float)
    enough = [x for x in scores if 100 * (scores <= x).sum() >= percent * (len(scores) + 1)]
    least = min(enough, default=scores.max())
    assert least <= choose_threshold(scores, percent / 100) < least + 1e-3


def test_rounding_does_not_keep_one_input_more():
    assert choose_threshold(np.arange(1.0, 100), 0.55) == pytest.approx(55, abs=0.01)


@given(st.lists(st.integers(1, 6), min_size=1, max_size=60), st.integers(1, 100))
def test_copies_in_a_group_count_once(copies, percent):
    scores, keep = np.arange(len(copies), dtype=float), percent / 100
    single, repeated = HeldOut(scores), HeldOut(scores.repeat(copies), scores.repeat(copies))
    threshold = single.threshold(keep)
    assert repeated.threshold(keep) == threshold
    assert repeated.expected_share(threshold) == single.expected_share(threshold)
    assert repeated.can_promise(keep) == single.can_promise(keep)


def test_with_bursts_of_any_length_it_keeps_the_share_of_new_bursts():
    random, kept = np.random.default_rng(0), []
    for _ in range(1000):
        groups = np.arange(24).repeat(random.integers(2, 21, 24))
        scores = random.uniform(size=24)[groups] + random.normal(0, 0.002, len(groups))
        kept.append(HeldOut(scores, groups).threshold(0.95))
    assert 0.95 - 0.003 < np.mean(kept) < 0.95 + 1 / 25
