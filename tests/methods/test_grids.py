"""Published grids, and the assumptions that methods state."""

import json

import pytest
import torch
from sklearn.model_selection import ParameterGrid

import uqbench
from uqbench import Outputs
from uqbench.plugins.registry import load_registry
from uqbench.training.inference import predict_inputs

ASSUMING = ["ash", "scale", "dice"]


def compare(methods, shift=0, **given):
    generator = torch.Generator().manual_seed(0)
    head = torch.eye(3, 20), torch.zeros(3)

    def outputs(count, strength):
        labels = torch.arange(count) % 3
        features = torch.rand(count, 20, generator=generator) + strength * torch.eye(3, 20)[labels]
        return Outputs(features + shift, (features + shift)[:, :3], labels)

    sets = {"train": outputs(150, 1), "test": outputs(60, 1), "ood": {"faint": outputs(60, 0.5)}}
    sets |= {"validation": outputs(60, 1), "validation_ood": outputs(60, 0.5)}
    return uqbench.compare(methods=methods, head=head, **sets | given)


def test_validation_ood_is_all_that_tuning_needs():
    names = ["ash", "scale", "gen", "nci", "react", "knn", "fdbd", "nnguide", "energy"]
    run = compare(names)
    assert set(run.tuning["method"]) == {x for x in names if load_registry().method(x).grid_for(3)}
    chosen = {}
    for name, trials in run.tuning.groupby("method", observed=True):
        grid = ParameterGrid(load_registry().method(name).grid_for(3))
        possible = [x for x in grid if (x.get("neighbours") or 0) <= 150]  # the training inputs
        tried = [json.loads(options) for options in trials["options"]]
        assert len(tried) == len(possible) and all(options in tried for options in possible)
        chosen[name] = tried[trials["chosen"].argmax()]
        assert trials.query("chosen")["value"].item() == trials["value"].max()
    fixed = compare(names, options=chosen, validation_ood=None)
    assert not len(fixed.tuning) and not len(compare(["ash"], validation_ood=None).tuning)
    assert fixed.samples["uncertainty"].equals(run.samples["uncertainty"])


def test_fdbds_other_candidate_divides_by_the_features_length(on_features, clusters):
    features, labels, queries = clusters
    centred, plain = (on_features("fdbd", features, labels, centred=x) for x in (True, False))
    scores = [predict_inputs(method, queries).uncertainty for method in (centred, plain)]
    ratio = (queries - features.mean(dim=0)).norm(dim=1) / queries.norm(dim=1)
    torch.testing.assert_close(scores[1], scores[0] * ratio, rtol=1e-5, atol=0)


@pytest.mark.parametrize("options", [{"percentile": 50}, {"tune": False}])
def test_an_option_that_is_set_is_not_tuned(options):
    assert not len(compare(["ash"], options={"ash": options}).tuning)


@pytest.mark.parametrize(("shift", "warned"), [(0, []), (-0.5, ASSUMING)])
def test_negative_features_are_reported_for_the_methods_that_assume_none(shift, warned):
    run = compare([*ASSUMING, "energy"], shift, validation_ood=None)
    assert [x.method for x in run.record.problems if "not negative" in x.reason] == warned
    assert run.table("departures")["method"].tolist() == warned
    assert ("not negative" in run._repr_html_()) == bool(warned)
