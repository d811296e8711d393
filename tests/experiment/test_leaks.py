import numpy as np
import pandas as pd
import pytest

from uqbench import BadInput, load_detector
from uqbench.detector.export import export
from uqbench.experiment.preparing import prepare
from uqbench.experiment.schema import Benchmark
from uqbench.plugins.registry import load_registry
from uqbench.runs.analysis import held_out_scores
from uqbench.sources.cross_fitting import pooled


def rows(count, seed, copies=1, noise=0.0):
    """`shot` is the same in the copies of a row."""
    random = np.random.default_rng(seed)
    labels = np.arange(count) % 3
    features = (random.normal(size=(count, 12)) + 3 * np.eye(12)[labels]).repeat(copies, axis=0)
    table = pd.DataFrame(features + random.normal(0, noise, features.shape)).add_prefix("x")
    shots = np.arange(count).repeat(copies)
    ids = [f"{seed}/{shot}-{at}" for at, shot in enumerate(shots)]
    return table.assign(label=labels.repeat(copies), id=ids)


def shots(subset):
    return {each.partition("-")[0] for each in subset.ids}


@pytest.fixture
def prepared(tmp_path):
    def prepared(**keys):
        for key, table in {"ood": rows(50, 99), **keys}.items():
            if isinstance(table, pd.DataFrame):
                table.to_csv(tmp_path / f"{key}.csv", index=False)
                keys[key] = f"{key}.csv"
        return prepare("test", Benchmark(**keys), load_registry(), tmp_path)

    return prepared


@pytest.mark.parametrize("noise", [0, 0.02])
def test_copies_stay_in_one_split_and_one_fold(prepared, noise):
    found = prepared(train=rows(75, 0, 8, noise), ood=rows(30, 1, 4, noise))
    splits = [found.splits[name] for name in ("train", "validation", "test")]
    counts = [len(shots(each)) for each in splits]
    assert [each.unit_count for each in splits] == counts and sum(counts) == 75 and counts[1] >= 19
    assert 28 <= found.ood["ood"].unit_count <= 30
    assert any("600 inputs of the data form 75 groups" in note for note in found.about["notes"])
    ids = np.array(splits[1].ids + splits[0].ids)
    folds = pooled([splits[1], splits[0]]).folds(10)
    assert sum(len({x.partition("-")[0] for x in ids[fold.rows]}) for fold in folds) == 60


@pytest.mark.parametrize("backbone", ["mlp", "identity"])
def test_a_threshold_holds_on_new_inputs_and_intervals_count_groups(bench, tmp_path, backbone):
    rows(75, 0, 10).to_csv(tmp_path / "train.csv", index=False)
    rows(500, 1).to_csv(tmp_path / "new.csv", index=False)
    suite = f"[benchmarks.mine]\ntrain = 'train.csv'\nood = 'new.csv'\nbackbone = '{backbone}'\n"
    kept, widths = [], []
    for independent in ("false", "true"):
        run = bench(f"{suite}independent = {independent}", methods=["knn"], max_steps=30)
        threshold = held_out_scores(run.validation).threshold(0.95)
        kept.append((run.samples.query("is_ood")["uncertainty"] <= threshold).mean())
        auroc = run.intervals.query("metric == 'auroc'").iloc[0]
        widths.append((auroc["low"], auroc["high"]))
    assert kept[0] > 0.9 and widths[0][0] < 0.5 < widths[0][1]
    assert widths[0][1] - widths[0][0] > 0.2  # as for 15 inputs, and not 150
    assert kept[1] < 0.8 and widths[1][0] > 0.7  # which is what the groups prevent


def test_an_exported_detector_keeps_new_inputs_and_counts_groups(tmp_path, monkeypatch):
    import uqbench

    monkeypatch.setattr("uqbench.report.figures.draw", lambda view: [])
    monkeypatch.chdir(tmp_path)
    rows(75, 0, 10).to_csv("train.csv", index=False)
    rows(50, 1).to_csv("ood.csv", index=False)
    uqbench.run(train="train.csv", ood="ood.csv", backbone="identity", methods="knn", out="run")
    assert "in 60 groups" in export(tmp_path / "run", "knn", 0.95, tmp_path / "out").summary()
    assert load_detector("out").predict(rows(500, 2))["accepted"].mean() > 0.9
    assert "form 75 groups" in (tmp_path / "run/report.html").read_text()


def test_a_few_copies_move_few_other_inputs(prepared):
    clean = rows(300, 0)
    copied = clean.copy()
    copied.iloc[30, :12] = copied.iloc[0, :12]
    first, second = ({*prepared(train=each).splits["test"].ids} for each in (clean, copied))
    assert len(first ^ second) <= 3


def test_the_users_groups_are_joined_where_they_share_inputs(prepared):
    table = rows(100, 0).assign(patient=[f"p{at // 2}" for at in range(100)])
    table.iloc[3, :12] = table.iloc[0, :12]
    splits = prepared(train=table, group="patient").splits.values()
    assert sum(each.unit_count for each in splits) == 49
    assert sum(len({*each.groups}) for each in splits) == 49


@pytest.mark.parametrize("split", ["validation", "test"])
@pytest.mark.parametrize("noise", [0, 0.02])
def test_what_leaks_into_the_users_own_split_is_left_out(prepared, split, noise):
    both, fresh = rows(200, 0, 2, noise), rows(60, 1)
    found = prepared(train=both[::2], **{split: pd.concat([both[1:80:2], fresh])})
    assert found.splits[split].ids == fresh["id"].tolist()
    assert f"40 of 100 inputs in the {split} split" in found.warnings[0]
    with pytest.raises(BadInput, match=f"200 of 200 inputs in the {split} split.*`independent`"):
        prepared(train=both[::2], **{split: both[1::2]})


def test_a_test_split_stays_whole_if_few_are_near_and_none_identical(prepared):
    both = rows(200, 0, 2, 0.02)
    found = prepared(train=both[::2], test=pd.concat([both[1:4:2], rows(98, 1)]))
    assert len(found.splits["test"]) == 100 and not found.warnings
    assert any("2 of 100 test inputs are nearly the same" in x for x in found.about["notes"])


def test_options_are_never_chosen_on_test_inputs(prepared):
    test, outside = rows(100, 1), rows(50, 2, 2, 0.02)
    found = prepared(
        train=rows(90, 0), validation=test[:30], test=test, ood=outside[::2],
        validation_ood=outside[1::2],
    )  # fmt: skip
    assert found.splits["test"].ids == test["id"][30:].tolist() and found.outside[0].tuned_on


def test_equal_rows_of_a_small_table_are_no_leak(prepared):
    table = pd.DataFrame(np.random.default_rng(0).integers(0, 4, (900, 3)), columns=[*"abc"])
    table["label"] = table["a"] % 2
    found = prepared(train=table[:600], test=table[600:], ood=table[:50] + 9)
    assert len(found.splits["test"]) == found.splits["test"].unit_count == 300
    assert not found.warnings


@pytest.mark.parametrize("count", [300, 40])
def test_a_split_that_is_copied_from_a_small_table_is_a_leak_all_the_same(prepared, count):
    table = pd.DataFrame(np.random.default_rng(0).integers(0, 4, (300, 5)), columns=[*"abcde"])
    table["label"] = table["a"] % 2
    with pytest.raises(BadInput, match=f"{count} of {count} inputs in the validation split"):
        prepared(train=table, validation=table[:count], ood=table[:50] + 9)


def test_built_in_data_keeps_its_splits_and_a_plugins_is_grouped(prepared, write, tmp_path):
    assert all(each.alike is None for each in prepared(train="digits", ood=[]).splits.values())
    plugin = """
        import numpy as np
        from uqbench import Data, Dataset

        class Repeated(Dataset):
            name, splits = "repeated", ("train",)

            def load(self, split):
                features = np.random.default_rng(0).normal(size=(90, 5))
                return Data(features.repeat(4, axis=0), (np.arange(90) % 3).repeat(4))
    """
    registry = load_registry([write("repeated.py", plugin)])
    splits = prepare("test", Benchmark(train="repeated"), registry, tmp_path).splits
    assert all(len(each) == 4 * each.unit_count for each in splits.values())
