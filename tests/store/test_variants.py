"""Whatever a plugin imports or opens, a run gives the result of those files as they are now."""

import multiprocessing
import os
import runpy
import shutil
import sys
from importlib import import_module

import pandas as pd
import pytest
import torch
from safetensors.torch import save_file

from uqbench import BadInput, compare
from uqbench.plugins.registry import load_registry
from uqbench.store import watching
from uqbench.store.variants import named_files
from uqbench.training import versions

SUITE = """
    [benchmarks.moons]
    train = "two-moons"
    epochs = 1
"""
PLUGIN = """
    import functools, importlib, runpy, tempfile
    from concurrent.futures import ThreadPoolExecutor
    from pathlib import Path

    import pandas, torch
    from safetensors.torch import load_file, save_file

    from uqbench import Classifier, Method, Outputs, Prediction, log_probabilities

    HERE = Path(__file__).parent

    def read():
        return float((HERE / "number.txt").read_text())

    {top}

    class Network(Classifier):
        def forward(self, inputs):
            outputs = super().forward(inputs)
            return Outputs(outputs.features, outputs.logits * {forward})

        def loss(self, batch):
            return super().loss(batch) * {loss}

    class Mine(Method):
        name = "mine"
        scoring_options = ("sharpness",)
        sharpness: float = 1

        def build(self, backbone, classes):
            model = Network(backbone, classes)
            model.method, model.weight = self, {build}
            return model

        def fit_on(self, task):
            self.offset = {fit}

        def predict(self, query):
            logits = query.outputs().logits
            return Prediction(log_probabilities(logits), logits[:, 0] + self.offset + {predict})
"""
PARTS = {"top": "", "forward": 1, "loss": "self.weight", "build": 1, "fit": 0, "predict": 0}
IMPORTED = "importlib.import_module('number').VALUE"
LATE = "def late():\n        import number\n        return number.VALUE"
TRAINED, SCORED = "train mine, seed 0", "score mine, seed 0"


def set_number(folder, value):
    """The same size and time, so that nothing but the content tells."""
    for name, text in {"number.txt": f"{value}", "number.py": f"VALUE = {value}"}.items():
        (folder / name).write_text(text)
        os.utime(folder / name, (1e9, 1e9))


@pytest.fixture
def plugin(write, tmp_path):
    def written(**parts):
        path = write("plugin/mine.py", PLUGIN.format(**PARTS | parts))
        set_number(path.parent, 2)
        return path

    return written


@pytest.fixture
def apart(cache):
    """Call a function in a process of its own, which has imported no plugin yet."""
    load_registry()
    for slow in ("torch._dynamo", "sklearn.datasets", "uqbench.jobs.runner"):
        import_module(slow)

    def call(function):
        def child():
            torch.set_num_threads(1)
            try:
                sending.send(function())
            except BaseException as error:
                sending.send(error)

        receiving, sending = multiprocessing.Pipe(duplex=False)
        process = multiprocessing.get_context("fork").Process(target=child)
        process.start()
        sending.close()
        answer = receiving.recv()
        process.join()
        if isinstance(answer, BaseException):
            raise answer
        return answer

    if "fork" not in multiprocessing.get_all_start_methods():
        pytest.skip("needs fork")
    return call


@pytest.fixture
def scores(bench):
    """The last seed's scores, and the jobs that were not cached."""

    def of(*plugins, suite=SUITE, methods=("mine",), seeds=1, **keys):
        run = bench(suite, max_steps=3, methods=list(methods), plugins=plugins, seeds=seeds, **keys)
        assert not [x.reason for x in run.record.problems if x.kind == "failed"]
        last = run.samples.query("seed == @seeds - 1")
        return [last.query("method == @x")["uncertainty"].tolist() for x in methods], bench.jobs

    return of


@pytest.mark.parametrize(
    "parts",
    [
        {"top": "VALUE = read()", "loss": "VALUE"},
        {"top": f"VALUE = {IMPORTED}", "loss": "VALUE"},
        {"top": LATE, "build": "late()"},
        {"top": "read = functools.cache(read)", "loss": "read()"},
        {"build": "read()"},
        {"build": IMPORTED},
        {"build": "runpy.run_path(str(HERE / 'number.py'))['VALUE']"},
        {"build": "ThreadPoolExecutor().submit(read).result()"},
        {"forward": "read()"},
        {"fit": "read()"},
        {"predict": IMPORTED},
    ],
    ids=str,
)
def test_a_change_to_what_it_opens_gives_a_new_result(plugin, apart, scores, parts):
    path = plugin(**parts)
    first, _ = apart(lambda: scores(path, seeds=2))
    set_number(path.parent, 5)
    assert apart(lambda: scores(path, seeds=2))[0] != first
    set_number(path.parent, 2)
    assert apart(lambda: scores(path, seeds=2)) == (first, [])


@pytest.mark.parametrize(
    "parts",
    [
        {"build": "float(load_file(HERE / 'a' / 'b' / 'k1.safetensors')['k'])"},
        {"fit": "float(load_file(f'{HERE}/a/b/k{1}.safetensors')['k'])"},
        {"fit": "pandas.read_parquet(str(HERE) + '/a/k.parquet').k[0].item()"},
        {"fit": "float(ThreadPoolExecutor().submit(open, HERE / 'XTXT'[1:]).result().read())"},
        {"fit": "float((HERE / 'part5.txt').exists())"},
        {"fit": "len([*HERE.glob('part*.txt')])"},
        {"fit": "len([*HERE.iterdir()])"},
    ],
    ids=str,
)
def test_a_change_to_what_it_names_gives_a_new_result(plugin, apart, scores, parts):
    folder, found = (path := plugin(**parts)).parent, []
    path.write_text(path.read_text().replace('"number.txt"', "None"))
    (folder / "a/b").mkdir(parents=True)
    for value in (2, 5):
        set_number(folder, value)
        save_file({"k": torch.tensor(value)}, folder / "a/b/k1.safetensors")
        pd.DataFrame({"k": [value]}).to_parquet(folder / "a/k.parquet")
        (folder / f"part{value}.txt").touch()
        (folder / "TXT").write_text(f"{value}")
        found.append(apart(lambda: scores(path))[0])
    assert found[0] != found[1]
    assert apart(lambda: scores(path)) == (found[1], [])


@pytest.mark.parametrize(("part", "scoring"), [("build", False), ("forward", True)])
def test_an_option_names_a_file(plugin, apart, scores, tmp_path, monkeypatch, part, scoring):
    owner = "self.method" if scoring else "self"
    path = plugin(**{part: f"float(load_file({owner}.file)['k'] if {owner}.file else 1)"})
    text = path.read_text().replace("sharpness: float = 1", "file: str = ''")
    path.write_text(text.replace('("sharpness",)', '("file",)' if scoring else "()"))
    monkeypatch.chdir(tmp_path)
    found = []
    for value in (2, 5):
        save_file({"k": torch.tensor(value)}, "k")
        found.append(apart(lambda: scores(path, suite=SUITE + "options.mine = {file = 'k'}"))[0])
    assert found[0] != found[1]


def test_strings_that_are_no_paths_name_nothing(plugin, apart):
    path = plugin(top=r"ODD = '\0*', '[z-a]', '~nobody/x', 'x' * 9, '\ud800', " + repr("x" * 5000))

    def named():
        code = (registry := load_registry([path])).hashes[registry.method("mine")]
        return [*named_files(code, code.names, None)]

    assert apart(named) == [str(path.with_name("number.txt"))]


TEMPORARY = """def saved():
        with tempfile.TemporaryDirectory() as folder, tempfile.NamedTemporaryFile() as file:
            for name in (folder + '/a.pt', file.name):
                torch.save(1, name)
                torch.load(name)
        with open(HERE / 'log.txt', 'a+') as log:
            return log.write('.')"""


def test_temporary_files_and_logs_leave_it_cached(plugin, apart, scores):
    path = plugin(top=TEMPORARY, build="saved()")
    assert apart(lambda: [scores(path, seeds=2)[1] for _ in range(2)])[1] == []
    assert apart(lambda: scores(path, seeds=2))[1] == []


@pytest.mark.parametrize("workers", [0, pytest.param(2, marks=pytest.mark.slow)])
def test_it_may_write_and_rewrite_files_that_it_names(plugin, apart, scores, workers):
    write = "save_file({'k': torch.tensor(id(self))}, HERE / 'debug.st')"
    path = plugin(build=f"{write} or read()", fit="open(HERE / 'number.txt', 'a').write('0')")
    suite = SUITE + "recipe = {max_steps = 3}"  # which workers read from the suite
    apart(lambda: scores(path, suite=suite, seeds=2, workers=workers))


def test_a_living_process_follows_a_data_file(plugin, apart, scores):
    path = plugin(build="read()")

    def notebook():
        return [set_number(path.parent, value) or scores(path) for value in (2, 5, 5, 7)]

    first, second, again, third = apart(notebook)
    assert first[0] != second[0] != third[0]
    assert again == (second[0], [])


def test_compare_is_never_refused_over_data(write, tmp_path, monkeypatch):
    text = """
        from pathlib import Path
        from uqbench import PostHoc

        Path("here.txt").read_text()
        COUNT = Path(__file__).with_name("count.txt")

        class Counting(PostHoc):
            name = "counting"

            def uncertainty(self, outputs):
                COUNT.write_text(COUNT.read_text() + ".")
                return outputs.logits[:, 0]
    """
    path, _, _ = write("a/counting.py", text), write("a/count.txt", ""), write("here.txt", "")
    model, inputs = torch.nn.Linear(3, 2, bias=False), torch.randn(20, 3)
    inputs = torch.cat([inputs, -inputs])
    data = inputs, model(inputs).argmax(dim=1)
    for folder in (tmp_path, path.parent):
        monkeypatch.chdir(folder)
        run = compare(
            model, test=data, ood={"far": data[0] + 9}, methods=["counting"], plugins=[path]
        )
        assert not [x.reason for x in run.record.problems if x.kind == "failed"]


DATASET = """
    from concurrent.futures import ThreadPoolExecutor
    from pathlib import Path
    from uqbench import Dataset

    def read():
        return Path(__file__).with_name("ROWS").read_text()

    class Rows(Dataset):
        name = "rows"

        def __init__(self):
            read()

        def image_files(self, split):
            ThreadPoolExecutor().submit(read).result()
            Path(__file__).with_name("classes.txt").read_text()
"""


def test_what_a_data_set_reads_does_not_count(write):
    registry = load_registry([write("rows.py", DATASET)])
    write("ROWS", ""), write("classes.txt", "")
    (kind := registry.datasets["rows"])().image_files("test")
    assert not registry.hashes[kind].reads()
    assert "classes.txt" not in registry.hashes[kind].names


def test_only_the_plugins_that_a_run_uses_must_be_current(plugin, write, apart, scores):
    text = """
        from uqbench.datasets import moons

        class Other(moons.TwoMoons):
            name = "other"
    """
    paths = plugin(), write("other.py", text)

    def notebook():
        load_registry(paths)
        write("other.py", text + "        credit = 'Me'")
        scores(*paths)
        scores(*paths, suite=SUITE.replace("two-moons", "other"))

    with pytest.raises(BadInput, match=r"other\.py has changed"):
        apart(notebook)
    assert apart(lambda: scores(*paths))[1] == []


def test_the_hook_lets_anybody_open_files_without_a_working_directory(tmp_path, monkeypatch):
    (gone := tmp_path / "gone").mkdir()
    monkeypatch.chdir(gone)
    gone.rmdir()
    exec(compile(f"open({watching.__file__!r}).close()", "<cell 9>", "exec"))


def test_an_edit_of_predict_trains_nothing_although_it_opens_files(plugin, apart, scores):
    path = plugin(build=f"read() + {IMPORTED}")
    apart(lambda: scores(path))
    plugin(build=f"read() + {IMPORTED}", predict=1)
    assert apart(lambda: scores(path))[1] == [SCORED]


def test_a_copy_in_another_folder_opens_its_own_files(plugin, apart, scores, tmp_path):
    path = plugin(build="read()")
    first, _ = apart(lambda: scores(path))
    set_number(copy := shutil.copytree(path.parent, tmp_path / "copy"), 5)
    assert apart(lambda: scores(copy / "mine.py"))[0] != first


def test_a_module_counts_that_another_plugin_imported_first(plugin, write, apart, scores):
    paths = write("plugin/other.py", "import number"), plugin(build=IMPORTED)
    first, _ = apart(lambda: scores(*paths))
    set_number(paths[0].parent, 5)
    assert apart(lambda: scores(*paths))[0] != first


def test_a_file_that_it_writes_does_not_count(plugin, apart, scores):
    path = plugin(fit="(HERE / 'number.txt').write_text('3') + read()")
    apart(lambda: scores(path))
    set_number(path.parent, 5)
    assert apart(lambda: scores(path))[1] == []


def test_a_training_that_was_cut_short_does_not_resume_on_another_file(plugin, apart, bench, cache):
    path = plugin(loss="read() / (batch.step - 2)")
    for value in (2, 5):
        set_number(path.parent, value)
        apart(lambda: bench(SUITE, max_steps=3, methods=["mine"], plugins=(path,)) and None)
    assert len(list((cache / "networks").iterdir())) == 2


@pytest.mark.parametrize(
    ("parts", "when"),
    [
        ({"top": "from number import VALUE", "loss": "VALUE"}, "before loading"),
        ({"top": "from number import VALUE", "loss": "VALUE"}, "after loading"),
        ({"top": "from number import VALUE", "loss": "VALUE"}, "during the run"),
        ({"top": LATE, "build": "late()"}, "before loading"),
        ({"top": LATE, "build": "late()"}, "after loading"),
        ({"top": LATE, "build": "late()"}, "during the run"),
        ({"top": f"import number\n    {LATE}", "build": "late()"}, "before loading"),
        ({"top": "import number", "build": IMPORTED}, "before loading"),
    ],
    ids=str,
)
def test_old_code_is_never_stored_under_new_codes_key(plugin, apart, scores, parts, when, cache):
    path = plugin(**parts)

    def edit():
        set_number(path.parent, 5)

    def notebook():
        if when == "before loading":
            sys.path.append(str(path.parent))
            import_module("number")
            edit()
        elif when == "after loading":
            scores(path)
            edit()
        else:
            from uqbench.jobs.runner import Runner

            run = Runner.run
            Runner.run = lambda *arguments: edit() or run(*arguments)
        try:
            scores(path)
        except (BadInput, AssertionError) as error:
            assert "Restart Python" in str(error) or "Run it again" in str(error)

    apart(notebook)
    found = {}
    for attempt in ("cached", "afresh"):
        for value in (5, 2):
            set_number(path.parent, value)
            found[attempt, value] = apart(lambda: scores(path))[0]
        shutil.rmtree(cache)
    assert found["cached", 5] == found["afresh", 5] != found["afresh", 2] == found["cached", 2]


@pytest.mark.parametrize("changed", ["nets.py", "number.txt"])
def test_an_edited_timm_network_never_gives_its_old_result(write, apart, scores, changed):
    import_module("timm")
    text = """
        from pathlib import Path
        from timm.models import register_model
        from torch import nn

        @register_model
        def tiny_net(pretrained=False, **settings):
            width = int(Path(__file__).with_name("number.txt").read_text())
            return nn.Sequential(nn.Flatten(), nn.Linear(64, width + 2))
    """
    path, _ = write("nets.py", text), write("number.txt", "2")
    suite = "benchmarks.digits = {train = 'digits', backbone = 'tiny_net', size = 8}"

    def run():
        return scores(path, suite=suite, methods=["softmax"])

    def notebook():
        first, _ = run()
        write(changed, path.with_name(changed).read_text().replace("2", "5"))
        if changed == "number.txt":
            assert run()[0] != first
        else:
            with pytest.raises(BadInput, match=f"{changed} has changed"):
                run()
        return first

    assert apart(notebook) != apart(run)[0]


def test_a_scoring_option_that_forward_reads_gives_its_own_result(plugin, apart, scores):
    path = plugin(forward="self.method.sharpness")
    suite = SUITE + "options.sharp = {like = 'mine', sharpness = 2}"
    (plain, sharp), jobs = apart(lambda: scores(path, suite=suite, methods=["mine", "sharp"]))
    assert sharp == pytest.approx([2 * score for score in plain])
    assert [job for job in jobs if job.startswith("train")] == [TRAINED]


@pytest.mark.parametrize(
    ("file", "changes"),
    [
        ("jobs/slurm.py", set()),
        ("report/pages.py", set()),
        ("jobs/scoring.py", {"SCORING"}),
        ("questions/added.py", {"SCORING"}),
        ("training/inference.py", {"PASSES", "SCORING"}),
        ("store/tensors.py", {"PASSES", "SCORING"}),
        ("added/folder/added.py", {"PASSES", "SCORING"}),
    ],
)
def test_only_code_that_can_change_a_result_is_in_its_key(
    write, monkeypatch, tmp_path, file, changes
):
    monkeypatch.setattr("uqbench.store.watching.ENGINE", tmp_path)
    keys = []
    for text in ("first", "second"):
        write(file, text)
        keys.append(runpy.run_path(versions.__file__))
    assert {x for x in ("TRAINING", "PASSES", "SCORING") if keys[0][x] != keys[1][x]} == changes
