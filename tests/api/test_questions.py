"""Shift, mistakes, prediction sets and ambiguity through `compare`, against SciPy and sklearn."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.stats import entropy, spearmanr
from sklearn.metrics import log_loss, roc_auc_score

import uqbench
from uqbench import BadInput

VOTES = np.random.default_rng(0).integers(0, 4, (150, 5))


def probabilities(net, inputs):
    with torch.no_grad():
        return net.eval()(inputs).double().softmax(dim=1).numpy()


@pytest.fixture(scope="module")
def sets(digits):
    inputs, labels = digits.test
    noise = torch.randn(inputs.shape, generator=torch.Generator().manual_seed(0))
    return {
        "validation": digits.validation,
        "test": digits.test,
        "ood": {"unseen": digits.unseen},
        "shift": {"noisy": (inputs + 0.5 * noise, labels)},
        "soft_labels": VOTES + 9 * np.eye(5)[labels],
    }


@pytest.fixture(scope="module")
def run(trained, sets):
    return uqbench.compare([trained(0), trained(1)], methods=["softmax", "ensemble"], **sets)


def values(rows, method):
    return rows.query("method == @method and seed == 0").set_index("metric")["value"]


@pytest.mark.parametrize("shifted", [False, True])
def test_the_metrics_of_a_labelled_set(run, trained, sets, shifted):
    inputs, labels = sets["shift"]["noisy"] if shifted else sets["test"]
    p, labels = probabilities(trained(0), inputs), labels.numpy()
    wrong = p.argmax(axis=1) != labels
    held_out = probabilities(trained(0), sets["validation"][0])
    threshold = np.sort(1 - held_out[range(200), sets["validation"][1]])[180]  # ⌈0.9 × 201⌉th
    members = 1 - p <= threshold
    expected = {
        "accuracy": 1 - wrong.mean(),
        "nll": log_loss(labels, p),
        "error_auroc": roc_auc_score(wrong, entropy(p, axis=1)),
        "augrc": wrong[entropy(p, axis=1).argsort()].cumsum().mean() / 150,
        "coverage": members[range(150), labels].mean(),
        "set_size": members.sum(axis=1).mean(),
    }
    found = values(run.shift if shifted else run.results, "softmax")
    assert found[[*expected]].to_dict() == pytest.approx(expected, rel=1e-4)


def test_an_ensemble_of_given_models_has_its_parts_scored_against_votes(run, trained, sets):
    pool = torch.cat([sets["test"][0], sets["ood"]["unseen"]])
    members = np.stack([probabilities(trained(seed), pool) for seed in (0, 1)])
    aleatoric = entropy(members, axis=2).mean(axis=0)
    epistemic = entropy(members.mean(axis=0), axis=1) - aleatoric
    shares = sets["soft_labels"] / sets["soft_labels"].sum(axis=1, keepdims=True)
    votes, is_ood = entropy(shares, axis=1).round(9), np.arange(len(pool)) >= 150
    expected = {
        "soft_nll": -(shares * np.log(members.mean(axis=0)[:150])).sum(axis=1).mean(),
        "ambiguity_correlation": spearmanr(aleatoric[:150], votes)[0],
        "epistemic_ambiguity_correlation": spearmanr(epistemic[:150], votes)[0],
        "parts_correlation": spearmanr(aleatoric[:150], epistemic[:150])[0],
        "aleatoric_auroc": roc_auc_score(is_ood, aleatoric),
        "epistemic_auroc": roc_auc_score(is_ood, epistemic),
    }
    found = values(run.results, "ensemble")
    assert found[[*expected]].to_dict() == pytest.approx(expected, abs=1e-3)
    assert run.results.groupby("method")["seed"].nunique().to_dict() == {
        "ensemble": 1,
        "softmax": 2,
    }
    intervals = run.intervals.query("method == 'ensemble'").set_index("metric").loc[[*expected]]
    assert (intervals["low"] < intervals["mean"]).all()
    single = values(run.results, "softmax")
    own = spearmanr(entropy(members[0, :150], axis=1), votes)[0]
    assert single["ambiguity_correlation"] == pytest.approx(own, abs=1e-3)
    assert "parts_correlation" not in single


def test_the_folder_has_the_fixed_files_and_opens_with_the_questions(run, tmp_path, monkeypatch):
    monkeypatch.setattr("uqbench.report.figures.draw", lambda view: [])
    run.save(tmp_path)
    shift = pd.read_csv(tmp_path / "shift.csv")
    assert " ".join(shift) == "benchmark method seed dataset severity metric value"
    assert shift["severity"].isna().all() and set(shift["dataset"]) == {"noisy"}
    opening = (tmp_path / "report.md").read_text("utf-8").split("| Method")[0]
    assert all(word in opening for word in ("unfamiliar", "shift?", "mistakes?", "disagree?"))
    pd.testing.assert_frame_equal(uqbench.load_run(tmp_path).table("shift"), run.table("shift"))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"soft_labels": VOTES[:149] + 1}, "votes on 149 inputs, but the ID test set has 150"),
        ({"soft_labels": VOTES[:, :4] + 1}, "4 classes, not for 5"),
        ({"soft_labels": VOTES[:, 0]}, "a row for each"),
        ({"soft_labels": VOTES - 1}, "negative"),
        ({"shift": {"fog": torch.zeros(9, 1, 8, 8)}}, "fog needs labels"),
        ({"shift": {"fog": (torch.zeros(9, 1, 8, 8), torch.arange(9))}}, "shift set fog"),
    ],
)
def test_what_does_not_match_is_refused(trained, sets, change, message):
    with pytest.raises(BadInput, match=message):
        uqbench.compare(trained(0), methods=["softmax"], **sets | change)


def test_votes_in_another_order_are_refused(trained, sets):
    reversed_votes = {"soft_labels": sets["soft_labels"][:, ::-1].copy()}
    with pytest.raises(uqbench.BadInput, match="columns seem to be for 4, 3, 2, 1 and 0"):
        uqbench.compare(trained(0), methods=["softmax"], **sets | reversed_votes)
    other_inputs = {"soft_labels": np.random.default_rng(0).permutation(sets["soft_labels"])}
    with pytest.raises(uqbench.BadInput, match="rows are in the test set's order"):
        uqbench.compare(trained(0), methods=["softmax"], **sets | other_inputs)
