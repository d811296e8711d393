import os
import re
import textwrap
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

REAL_DATA = os.environ.get("UQBENCH_DATA")
WORDS = {
    "weather": "rain snow sunny cloud storm wind forecast umbrella",
    "money": "bank card cash loan balance transfer account payment",
    "music": "song album play guitar singer volume radio concert",
    "animals": "zebra horse whale spider tiger parrot rabbit beetle",
    "any": "the a my please what is today now",
}


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """Start the longest files first, so that the workers end together.

    A long file says roughly what it takes, with `pytest.mark.slow(seconds=...)` on any test.
    """
    seconds = {
        item.path: mark.kwargs["seconds"]
        for item in items
        for mark in item.iter_markers("slow")
        if "seconds" in mark.kwargs
    }
    items.sort(key=lambda item: -seconds.get(item.path, 0))


def pytest_runtest_setup(item):
    """In a rehearsal, the CPU stands in for CUDA."""
    if item.get_closest_marker("gpu") and "UQBENCH_TEST_REHEARSAL" not in os.environ:
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs CUDA")


@pytest.fixture(scope="session", autouse=True)
def isolated(tmp_path_factory):
    """Keep every test away from the user's data, cache and network."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("UQBENCH_DATA", str(tmp_path_factory.mktemp("data")))
        patch.setenv("UQBENCH_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("UQBENCH_OFFLINE", "1")
        patch.setenv("UQBENCH_WORKERS", "0")
        yield


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """An empty cache. Tests without this fixture share one, and so share trainings."""
    monkeypatch.setenv("UQBENCH_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(scope="session")
def shared_cache(tmp_path_factory):
    """A cache that all xdist workers see, for tests in different files that train the same."""
    own = tmp_path_factory.getbasetemp()
    return (own.parent if "PYTEST_XDIST_WORKER" in os.environ else own) / "shared-cache"


@pytest.fixture(scope="session")
def real_folder():
    """Call it with file stems, such as "mnist-test", or names, for the caller's UQBENCH_DATA."""

    def require(*stems):
        for name in (stem if "." in stem else f"{stem}.npz" for stem in stems):
            if not REAL_DATA or not (Path(REAL_DATA) / name).exists():
                pytest.skip(f"needs $UQBENCH_DATA/{name}")
        return Path(REAL_DATA)

    return require


@pytest.fixture
def real_data(real_folder, monkeypatch):
    """The same, and uqbench then reads that folder too."""

    def require(*stems):
        monkeypatch.setenv("UQBENCH_DATA", str(folder := real_folder(*stems)))
        return folder

    return require


@pytest.fixture
def write(tmp_path):
    """Write dedented text to a file under the test's folder."""

    def write_file(name, text):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text), encoding="utf-8")
        return path

    return write_file


@pytest.fixture
def bench(tmp_path, write, monkeypatch, capsys):
    """Run a suite's text through the engine, without drawing a report. Gives the `Run`.

    `bench.jobs` then holds the titles of the jobs that were not cached.
    """
    import torch

    from uqbench.experiment.experiment import Experiment
    from uqbench.experiment.schema import read_suite
    from uqbench.jobs import runner
    from uqbench.jobs.placement import Placement
    from uqbench.jobs.plan import Plan
    from uqbench.plugins.registry import load_registry

    def run(text, *, workers=0, threads=None, max_steps=None, plugins=(), **keys):
        suite = read_suite(write("suite.toml", text))
        for spec in suite.benchmarks.values() if max_steps else ():
            spec.recipe["max_steps"] = max_steps
        experiment = Experiment("test", suite, tmp_path, registry=load_registry(plugins), **keys)
        plan = Plan(experiment, torch.device("cpu"), threads)
        placement = Placement("cpu", workers)
        capsys.readouterr()
        result = runner.Runner(plan, placement.executor(plan), tmp_path / "out").run(workers > 1)
        run.jobs = re.findall(r"^\[\d+/\d+\] \w+: (.+?, seed \d+)", capsys.readouterr().err, re.M)
        return result

    return run


@pytest.fixture(scope="session")
def intents():
    """Made-up requests: call it for a DataFrame of `text` and `label`, or of texts on no topic."""
    import numpy as np
    import pandas as pd

    def draw(count, seed=0, topics=("weather", "money", "music")):
        random, rows = np.random.default_rng(seed), []
        for at in range(count):
            words, size = WORDS[topic := topics[at % len(topics)]].split(), random.integers(4, 12)
            chosen = [*random.choice(words, size), *random.choice(WORDS["any"].split(), 2)]
            rows.append((" ".join(random.permutation(chosen)), topic))
        return pd.DataFrame(rows, columns=["text", "label"])

    return draw


@pytest.fixture(scope="session")
def tiny_encoder(tmp_path_factory):
    """The folder of a random BERT that knows the words of `intents`, and takes 24 tokens."""
    import torch
    from transformers import BertConfig, BertModel, BertTokenizer

    folder = tmp_path_factory.mktemp("models") / "tiny-bert"
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *" ".join(WORDS.values()).split()]
    vocabulary = {word: at for at, word in enumerate(words)}
    BertTokenizer(vocab=vocabulary, model_max_length=24).save_pretrained(folder)
    sizes = {"hidden_size": 32, "intermediate_size": 32, "max_position_embeddings": 32}
    config = BertConfig(vocab_size=len(words), num_hidden_layers=1, num_attention_heads=2, **sizes)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        model = BertModel(config)
        torch.nn.init.normal_(model.embeddings.word_embeddings.weight)
    model.save_pretrained(folder)
    return folder


@pytest.fixture(scope="session")
def tiny_classifier(tiny_encoder, intents, tmp_path_factory):
    """The folder of that BERT, fine-tuned with its classes in no sorted order."""
    import torch
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    folder, data = tmp_path_factory.mktemp("models") / "tuned", intents(90, seed=5)
    names = ["Weather", "Music", "Money"]
    torch.manual_seed(0)
    model = AutoModelForSequenceClassification.from_pretrained(
        tiny_encoder, id2label=dict(enumerate(names))
    )
    tokenizer = AutoTokenizer.from_pretrained(tiny_encoder)
    batch = tokenizer(list(data["text"]), padding=True, return_tensors="pt")
    labels = torch.tensor([names.index(each.title()) for each in data["label"]])
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(30):
        optimizer.zero_grad()
        model(**batch, labels=labels).loss.backward()
        optimizer.step()
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder
