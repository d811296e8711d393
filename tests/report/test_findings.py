import re

from uqbench.benchmarks.speed.report_scale import synthetic_run

from uqbench.report.findings import findings, notices
from uqbench.report.tables import detection
from uqbench.report.terminal import print_summary
from uqbench.report.view import View
from uqbench.runs.record import Problem


def summary(run):
    return " ".join(findings(View(run, "toy")))


def bold(run, column):
    table = detection(View(run, "toy"))
    position = [each.name for each in table.columns].index(column)
    return [row.label for row in table.rows if row.cells[position].best]


def test_a_clear_lead_is_called_real_and_priced():
    run = synthetic_run({"weak": 0.5, "strong": 2}, range(5))
    assert summary(run).startswith("strong is the best, with the highest AUROC against noise")
    assert "The lead is real" in summary(run)
    assert "9.0 min to train (the quickest takes 68 s)" in summary(run)
    assert bold(run, "noise auroc") == bold(run, "noise fpr95") == ["strong"]


def test_a_tie_is_bold_and_gets_the_seeds_that_would_settle_it():
    run = synthetic_run({"weak": -1, "near": 1.96, "strong": 2}, [0, 1], 20_000)
    assert bold(run, "noise auroc") == ["near", "strong"]
    assert re.search(
        r"strong could be the best too.* not established. About \d+ seeds", summary(run)
    )


def test_one_seed_names_no_winner():
    text = summary(synthetic_run({"weak": 0.5, "strong": 2}, [0]))
    assert "no winner across trainings can be named" in text and "is real" not in text


def test_a_tie_on_a_small_test_set_is_not_blamed_on_the_seeds():
    text = summary(synthetic_run({"a": 1.9, "b": 2}, [0], 30))
    assert "test sets are too small" in text and "5 seeds" not in text


def test_a_method_at_chance_is_marked_and_cannot_lead():
    run = synthetic_run({"a": 1, "b": 2, "lucky": 5})
    run.record.problems = [Problem(kind="chance", benchmark="toy", method="lucky", reason="")]
    assert summary(run).startswith("b is the best") and "lucky" not in bold(run, "noise auroc")
    assert detection(View(run, "toy")).rows[2].tags == ["at chance, not ranked"]


def test_a_set_that_was_tuned_on_is_marked_and_ranks_nobody():
    run = synthetic_run({"a": 1, "b": 2}, ood={"tuned": 100, "fair": 100})
    run.record.benchmarks["toy"].ood["tuned"].tuned_on = True
    assert bold(run, "tuned (tuned on) auroc") == []
    assert "AUROC against fair" in summary(run)


def test_near_and_far_sets_are_grouped_with_their_means():
    run = synthetic_run({"a": 1}, [0], 20, dict.fromkeys("wxyz", 20))
    for name, distance in zip("wxyz", ["far", "near", "far", None], strict=True):
        run.record.benchmarks["toy"].ood[name].distance = distance
    distances, sets = detection(View(run, "toy")).spans
    assert distances == [("", 1), ("Near OoD", 3), ("Far OoD", 9), ("", 8)]
    assert [text for text, _ in sets] == ["", "x", "w", "y", "Mean of far", "z", "Overall mean", ""]


def test_reversed_scores_keep_their_auroc_and_get_a_warning():
    view = View(synthetic_run({"reversed": -4, "guessing": 0}), "toy")
    (warning,) = notices(view)
    assert "under 0.5 against noise for reversed" in warning.text and "guessing" not in warning.text
    assert detection(view).rows[0].cells[1].value < 0.01


def test_the_terminal_cuts_no_number_at_80_columns(capsys, monkeypatch, labels):
    monkeypatch.setenv("COLUMNS", "80")
    methods = dict.fromkeys([*labels, "a-very-long-label-" * 3], 1)
    run = synthetic_run(methods, ood={"x": 50, "a-set-with-a-long-name": 50, "z": 50})
    print_summary(run)
    printed = capsys.readouterr().out
    assert max(map(len, printed.splitlines())) <= 80
    shown = run.intervals.query("metric in ['accuracy', 'auroc']")
    assert all(f"{x.low:.3f}-{x.high:.3f}" in printed for x in shown.itertuples())
    assert all(text in printed for text in (*labels[:2], "_[red]")) and "\x1b" not in printed


def test_the_terminal_shows_a_benchmark_that_was_skipped(capsys):
    run = synthetic_run({"a": 1})
    run.record.problems = [Problem(kind="skipped", benchmark="fashion", reason="Download it.")]
    print_summary(run)
    assert "Skipped: fashion: Download it." in capsys.readouterr().out
