"""Which edits to a method train its network again."""

import textwrap

import pytest

from uqbench.plugins.reach import training_code
from uqbench.plugins.registry import load_registry
from uqbench.store.code import CodeHash

FILES = {
    "mine.py": '''
        """A method."""
        import math

        import torch
        from torch import nn
        from uqbench import Classifier, Method, PostHoc

        from . import knobs
        from .shared import CHUNK, squash as activation

        RATE = 0.1
        HEADS = {}

        def register(head):
            HEADS[head.__name__] = head
            return head

        @register
        def plain(width):
            return width + 1

        class Network(Classifier):
            def loss(self, batch):
                return RATE * activation(super().loss(batch)) * knobs.WEIGHT

            def uncertainty(self, inputs):
                return inputs * 19

        class Base(Method):
            def depth(self):
                return self.layers * 2

        class Mine(Base):
            name = "mine"
            note = "A remark."
            scoring_options = ("samples",)
            layers: int = 3
            samples: int = 20

            def build(self, backbone, classes):
                from .late import widen

                self.depth(), HEADS["plain"], widen(backbone)
                return Network(backbone, classes)

            def fit_on(self, task):
                self.mean = 23

            @torch.no_grad()
            def predict(self, query):
                from .scores import rescale

                return self.samples * CHUNK * 5 * math.pi

        class Rule(PostHoc):
            name = "rule"

            def fit(self, train):
                self.mean = 29

            def uncertainty(self, outputs):
                return 31
    ''',
    "shared.py": """
        import math
        CHUNK = 8192
        LIMIT = 7
        def squash(x):
            return x.clamp_max(LIMIT)
        def unrelated():
            return 11
    """,
    "knobs.py": "WEIGHT = 13",
    "late.py": "def widen(backbone):\n    return 17",
    "scores.py": "def rescale(x):\n    return 37",
}


@pytest.fixture
def retrains(write):
    """Whether the edit changes the code's share in a network's key, after any other edits."""

    def key(folder, edits):
        texts = {name: textwrap.dedent(text) for name, text in FILES.items()}
        for old, new in edits:
            assert any(old in text for text in texts.values())
            texts = {name: text.replace(old, new) for name, text in texts.items()}
        for name, text in texts.items():
            path = write(f"{folder}/{name}", text)
        registry = load_registry([path.with_name("mine.py")])
        return training_code(method := registry.method("mine"), registry.hashes[method]).key

    return lambda edit, *given: key("before", given) != key("after", [*given, edit])


@pytest.mark.parametrize(
    "edit",
    [
        ("RATE = 0.1", "RATE = 0.2"),
        ("RATE * activation", "RATE + activation"),
        ("LIMIT = 7", "LIMIT = 8"),
        ("squash as activation", "unrelated as activation"),
        ("WEIGHT = 13", "WEIGHT = 14"),
        ("return 17", "return 18"),
        ("width + 1", "width + 2"),
        ("@register\n", ""),
        ("self.layers * 2", "self.layers * 3"),
        ("layers: int = 3", "layers: int = 4"),
        ("inputs * 19", "inputs * 20"),
        ("class Mine(Base)", "class Mine(Base, Method)"),
        ("CHUNK = 8192", "CHUNK = 8192\nmath.floor(1)"),
        ("CHUNK = 8192", "CHUNK = 8192\nimport scipy"),
        ("HEADS = {}", "HEADS = {}\nknobs.WEIGHT = 1"),
        ("return 11", "return 12"),
    ],
    ids=str,
)
def test_an_edit_outside_scoring_trains_again(retrains, edit):
    assert retrains(edit)


@pytest.mark.parametrize(
    "edit",
    [
        ("CHUNK * 5", "CHUNK * 6"),
        (" * math.pi", ""),  # which leaves an import unused
        ("from .scores import rescale", "import scipy"),
        ("return 37", "return 38"),
        ("mean = 23", "mean = 24"),
        ("mean = 29", "mean = 30"),
        ("return 31", "return 32"),
        ("def fit_on(self, task)", "def departures(self)"),
        ("samples: int = 20", "samples: int = 30"),
        ("A remark.", "Another remark."),
        ("A method.", "A better method."),
        ("RATE = 0.1", "RATE = 0.1  # chosen on validation data"),
    ],
    ids=str,
)
def test_an_edit_to_scoring_or_prose_does_not(retrains, edit):
    assert not retrains(edit)


@pytest.mark.parametrize(
    ("given", "edit"),
    [
        (("self.depth()", "self.fit_on(None)"), ("mean = 23", "mean = 24")),
        (("self.depth()", "Rule().fit(None)"), ("mean = 29", "mean = 30")),
        (("self.depth()", "Rule().fit_on(None)"), ("mean = 29", "mean = 30")),
        (("self.depth()", "Rule().predict(None)"), ("return 31", "return 32")),
        (("knobs.WEIGHT", "self.method.predict(batch)"), ("CHUNK * 5", "CHUNK * 6")),
        (("knobs.WEIGHT", "self.method.predict(batch)"), ("return 37", "return 38")),
        (("self.depth()", "getattr(self, 'predict')"), ("CHUNK * 5", "CHUNK * 6")),
        (("self.depth()", "getattr(self, HEADS[0])"), ("CHUNK * 5", "CHUNK * 6")),
        (("@torch.no_grad()", "@register"), ("CHUNK * 5", "CHUNK * 6")),
        (("mean = 23\n", "mean = 23\n    depth = fit_on\n"), ("mean = 23", "mean = 24")),
        (("self.depth()", "self.samples"), ("samples: int = 20", "samples: int = 30")),
        (("self.depth()", "self.options"), ("samples: int = 20", "samples: int = 30")),
    ],
    ids=str,
)
def test_scoring_code_counts_once_training_may_use_it(retrains, given, edit):
    assert retrains(edit, given)


@pytest.mark.parametrize(
    "name", ["duq", "spherical-duq", "mc-dropout", "sngp", "due", "ddu", "swag"]
)
def test_a_built_in_method_trains_without_its_predict(name):
    registry = load_registry()
    code = registry.hashes[method := registry.method(name)]
    files = {
        file: text.replace(
            b"-> Prediction:\n        ", b"-> Prediction:\n        pass\n        ", 1
        )
        if b"def predict" in text
        else text
        for file, text in code.files.items()
    }
    assert files != code.files
    edited = CodeHash("edited", code.libraries, files)
    assert training_code(method, edited).key == training_code(method, code).key
