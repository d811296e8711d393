import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import average_precision_score, roc_auc_score, roc_curve

from uqbench import metrics
from uqbench.messages.errors import BadInput

tied_scores = st.lists(st.integers(-6, 6).map(lambda value: value / 3), min_size=1, max_size=60)
DETECTION = [metrics.auroc, metrics.aupr_in, metrics.aupr_out, metrics.fpr95]


@given(tied_scores, tied_scores)
def test_detection_metrics_agree_with_scikit_learn_under_ties(inside, outside):
    scores = np.array(inside + outside)
    is_ood = np.arange(len(scores)) >= len(inside)
    false, true, _ = roc_curve(~is_ood, -scores, drop_intermediate=False)
    assert [metric(inside, outside) for metric in DETECTION] == pytest.approx(
        [
            roc_auc_score(is_ood, scores),
            average_precision_score(~is_ood, -scores),
            average_precision_score(is_ood, scores),
            false[true >= 0.95][0],
        ]
    )


def as_openood(inside, outside, **options):
    """OpenOOD 1.5 reads this ROC curve, with OoD as positive, where it first reaches 95%."""
    is_ood = np.arange(len(inside) + len(outside)) >= len(inside)
    false, true, _ = roc_curve(is_ood, np.concatenate([inside, outside]), **options)
    return false[np.argmax(true >= 0.95)]


@given(tied_scores, tied_scores)
def test_fpr95_openood_agrees_with_the_whole_roc_curve_under_ties(inside, outside):
    expected = as_openood(inside, outside, drop_intermediate=False)
    assert metrics.fpr95_openood(inside, outside) == pytest.approx(expected)


@pytest.mark.parametrize("count", [19, 20, 21, 1000])
@pytest.mark.parametrize("decimals", [1, 9])
def test_fpr95_openood_is_openoods_figure(count, decimals):
    random = np.random.default_rng(count)
    inside, outside = (random.normal(x, 1, n).round(decimals) for x, n in ((0, 900), (2, count)))
    assert metrics.fpr95_openood(inside, outside) == pytest.approx(as_openood(inside, outside))


def test_openoods_shortened_curve_overshoots_only_along_a_straight_run_of_ties():
    scores = np.arange(100)
    assert (metrics.fpr95_openood(scores, scores), as_openood(scores, scores)) == (0.95, 1)


def test_the_two_conventions_of_fpr95_differ():
    assert metrics.fpr95_openood(range(1, 21), [10.5, 30, 31, 32]) == 0.5
    assert metrics.fpr95(range(1, 21), [10.5, 30, 31, 32]) == 0.25


def test_equal_scores_give_the_base_rates():
    found = [metric([1] * 9, [1]) for metric in DETECTION]
    assert found == pytest.approx([0.5, 0.9, 0.1, 1.0])


def test_confidence_given_as_uncertainty_is_not_flipped():
    assert metrics.auroc([0.9, 0.8], [0.1, 0.2]) == 0


def test_infinite_scores_rank_last():
    assert metrics.auroc([-np.inf, 1, np.inf], [np.inf]) == pytest.approx(2.5 / 3)


def test_ece_keeps_both_ends_of_the_range():
    assert metrics.ece([0.95, 1.0], [True, False]) == pytest.approx(0.475)
    assert metrics.ece([0.0, 0.0], [False, True]) == pytest.approx(0.5)


def test_a_bin_holds_its_upper_edge():
    assert metrics.ece([0.5, 0.75], [1, 0], bins=2) == pytest.approx((0.5 + 0.75) / 2)


@given(st.lists(st.tuples(st.integers(0, 2), st.booleans()), min_size=1, max_size=5))
def test_aurc_is_the_mean_over_all_orders_of_ties(pairs):
    risks = []
    for order in itertools.permutations(pairs):
        errors = [not right for _, right in sorted(order, key=lambda pair: pair[0])]
        risks.append(np.mean([np.mean(errors[: k + 1]) for k in range(len(errors))]))
    assert metrics.aurc(*zip(*pairs, strict=True)) == pytest.approx(np.mean(risks))


@pytest.mark.parametrize("correct", sorted(set(itertools.permutations([0, 0, 1, 1]))))
def test_aurc_of_equal_scores_is_the_error_rate(correct):
    assert metrics.aurc([3, 3, 3, 3], correct) == 0.5


@pytest.mark.parametrize("metric", [*DETECTION, metrics.fpr95_openood])
def test_a_nan_or_an_empty_side_is_named(metric):
    with pytest.raises(BadInput, match=r"ood_uncertainty is NaN .* position 1"):
        metric([1, 2], [1, np.nan])
    with pytest.raises(BadInput, match="id_uncertainty is empty"):
        metric([], [1])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: metrics.aurc([np.nan], [1]), "uncertainty is NaN"),
        (lambda: metrics.aurc([1, 2], [1]), "1 values, but there are 2"),
        (lambda: metrics.aurc([1, 2], [1, 7]), "only True and False"),
        (lambda: metrics.ece([], []), "confidence is empty"),
        (lambda: metrics.ece([95], [1]), "between 0 and 1"),
        (lambda: metrics.ece([0.5], [1], bins=0), "bins"),
        (lambda: metrics.auroc([[1, 2]], [1]), "shape"),
        (lambda: metrics.auroc(["low"], [1]), "numbers"),
    ],
)
def test_other_bad_arguments_are_named(call, message):
    with pytest.raises(BadInput, match=message):
        call()


def test_tensors_are_accepted_as_they_come_from_a_model():
    import torch

    inside = torch.tensor([1.0, 3.0], requires_grad=True)
    assert metrics.auroc(inside, torch.tensor([2.0], dtype=torch.bfloat16)) == 0.5
    assert metrics.aurc(inside, torch.tensor([True, False])) == 0.25
