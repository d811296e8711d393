"""The scores that a repeat would cost the earlier run in its folder, without the user's choice."""

from collections.abc import Collection

from uqbench.runs.record import Problem, RunRecord, ScoreRecord


def lost_scores(earlier: RunRecord, new: RunRecord, usable: Collection[str]) -> list[ScoreRecord]:
    """Those that `new` was to make and has not. `usable` are the methods that can run here."""
    made = {(each.benchmark, each.method, each.seed) for each in new.scores}

    def costs(problem: Problem, score: ScoreRecord) -> bool:
        before, now = earlier.benchmarks[score.benchmark], new.benchmarks.get(score.benchmark)
        if problem.kind not in ("failed", "skipped"):
            return False
        if (problem.benchmark, problem.method) == (score.benchmark, None):  # its data is missing
            return now is None or bool(before.ood.keys() - now.ood.keys())
        if (score.benchmark, score.method, score.seed) in made:
            return False
        unusable = not {*before.methods[score.method].method.lower().split("@")} <= {*usable}
        if problem.benchmark is None:  # a plugin failed at import, and so its methods have no names
            return unusable
        same = (problem.benchmark, problem.method) == (score.benchmark, score.method)
        # A method that can run is skipped because of what the user asked for.
        return (
            same and problem.seed in (None, score.seed) and (problem.kind == "failed" or unusable)
        )

    return [
        score
        for score in earlier.scores
        if not made or score.benchmark in new.pending or any(costs(x, score) for x in new.problems)
    ]
