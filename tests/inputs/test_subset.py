import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from uqbench import Data
from uqbench.inputs.subset import Subset


def subset(labels, groups=None):
    data = Data(np.zeros((len(labels), 1)), np.array(labels), groups=groups)
    return Subset.whole("data", data, labelled=True)


@given(st.lists(st.integers(1, 60), min_size=1, max_size=6), st.floats(0.05, 0.5))
def test_each_class_gives_its_share_and_keeps_one(counts, share):
    whole = subset(np.repeat(np.arange(len(counts)), counts))
    rest, part = whole.divide(share)
    assert sorted([*rest.rows, *part.rows]) == list(range(len(whole)))
    assert np.bincount(rest.labels, minlength=len(counts)).min() >= 1
    taken = np.bincount(part.labels, minlength=len(counts))
    assert np.abs(taken - share * np.array(counts)).max() <= 1


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 11)), min_size=2, max_size=80))
def test_a_group_is_never_cut(rows):
    labels, groups = zip(*rows, strict=True)
    rest, part = subset(labels, list(map(str, groups))).divide(0.3)
    assert not set(rest.groups) & set(part.groups)
    assert len(rest) + len(part) == len(rows)


def test_a_count_is_met_exactly():
    assert len(subset(np.arange(6000) % 7).divide(500)[1]) == 500
