from types import SimpleNamespace

import pytest

from uqbench.experiment.references import Reference
from uqbench.jobs.references import reference_records
from uqbench.messages.errors import BadInput


def records(**figures):
    spec = SimpleNamespace(references=[Reference.parse({"source": "x", **figures}, "")], ood=None)
    return reference_records(SimpleNamespace(spec=spec, missing=[], ood={"SVHN": None}), ["duq"])


def test_keys_in_any_case_get_the_runs_spelling():
    (found,) = records(**{"AUPR-in": {"svhn": {"DUQ": 1}}})
    assert (found.metric, found.ood, found.method, found.value) == ("aupr_in", "SVHN", "duq", 1)


def test_a_group_of_sets_can_be_addressed():
    (found,) = records(fpr95_openood={"Near": {"duq": 0.3}})
    assert (found.metric, found.ood) == ("fpr95_openood", "near")


@pytest.mark.parametrize(
    ("figures", "message"),
    [
        ({"acuracy": {"duq": 0.9}}, "Did you mean 'accuracy'"),
        ({"notes": "a", "nll": {"duq": 3}}, "Did you mean 'note'"),
        ({"ece": 0.1, "nll": {"duq": 3}}, "ece: it goes by label alone"),
        ({"ece": {"svhn": {"duq": 0.1}}}, "ece.svhn.duq: it goes by label alone"),
        ({"auroc": {"duq": 0.9}}, "auroc.duq: it goes by OoD set"),
        ({"auroc": {"svhm": {"duq": 0.9}}}, "Unknown OoD set"),
        ({"fpr95": {"svhn": {"duq": 12.5}}}, "write 0.125 for 12.5%"),
        ({"brier": {"duq": 2.5}}, "from 0 to 2, not 2.5"),
        ({"nll": {"duq": -1}}, "from 0 to inf, not -1"),
        ({"nll": {"duq": float("inf")}}, "finite number"),
        ({"nll": {"duq": "0.3"}}, "finite number, not '0.3'"),
        ({"nll": {"duq": True}}, "finite number, not True"),
    ],
)
def test_a_figure_that_does_not_fit_its_metric_is_named(figures, message):
    with pytest.raises(BadInput, match=message):
        records(**figures)
