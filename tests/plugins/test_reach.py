"""Which edits to a method train its network again."""

import textwrap

import pytest

from uqbench.plugins.reach import reach_of
from uqbench.plugins.registry import load_registry

FILES = {
    "mine.py": '''
        """A method."""
        from torch import nn
        from uqbench import Classifier, Method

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

        class Base(Method):
            def depth(self):
                return self.layers * 2

        class Mine(Base):
            name = "mine"
            layers: int = 3
            samples: int = 20

            def build(self, backbone, classes):
                from .late import widen

                self.depth(), HEADS["plain"], widen(backbone)
                return Network(backbone, classes)

            def predict(self, query):
                return self.samples * CHUNK * 5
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
}


@pytest.fixture
def reach(write):
    def after(folder, old="", new=""):
        assert any(old in text for text in FILES.values())
        for name, text in FILES.items():
            path = write(f"{folder}/{name}", textwrap.dedent(text).replace(old, new))
        registry = load_registry([path.with_name("mine.py")])
        return reach_of(method := registry.method("mine"), registry.hashes[method])

    return after


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("RATE = 0.1", "RATE = 0.2"),
        ("RATE * activation", "RATE + activation"),
        ("LIMIT = 7", "LIMIT = 8"),
        ("squash as activation", "unrelated as activation"),
        ("WEIGHT = 13", "WEIGHT = 14"),
        ("return 17", "return 18"),
        ("width + 1", "width + 2"),
        ("self.layers * 2", "self.layers * 3"),
        ("CHUNK = 8192", "CHUNK = 8192\nmath.floor(1)"),
        ("CHUNK = 8192", "CHUNK = 8192\nimport colorsys"),
        ("HEADS = {}", "HEADS = {}\nnn.Linear.flag = 1"),
    ],
)
def test_an_edit_that_training_can_reach_counts(reach, old, new):
    assert reach("before").code != reach("after", old, new).code


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("CHUNK * 5", "CHUNK * 6"),
        ("CHUNK = 8192", "CHUNK = 4096"),
        ("return 11", "return math.pi + 1"),
        ("samples: int = 20", "samples: int = 30"),
        ("A method.", "A better method."),
        ("RATE = 0.1", "RATE = 0.1  # chosen on validation data"),
    ],
)
def test_an_edit_to_scoring_or_prose_does_not(reach, old, new):
    using_math = "return 11", "return math.pi"
    assert (
        reach("before", *(using_math if "math" in new else ())).code
        == reach("after", old, new).code
    )


def test_a_class_that_registers_itself_counts(reach):
    registered = (
        "class Loss:\n    def __init_subclass__(cls): pass\nclass Focal(Loss):\n    power = {}"
    )
    edits = [reach(f"v{n}", "import math", registered.format(n)).code for n in (1, 2)]
    assert edits[0] != edits[1]


def test_only_the_options_that_training_reads_count(reach):
    assert {"layers", "samples"} & reach("plain").attributes == {"layers"}


@pytest.mark.parametrize("leak", ["print(self)", "self.options", "getattr(backbone, 'x')"])
def test_every_option_counts_where_the_source_cannot_tell(reach, leak):
    assert reach("leaky", "self.depth()", leak).attributes is None


@pytest.mark.parametrize(
    ("name", "scoring"),
    [
        ("mc-dropout", {"samples", "score"}),
        ("sngp", {"ridge", "mean_field_factor", "score"}),
        ("due", {"samples"}),
        ("ddu", {"ridge"}),
        ("duq", set()),
    ],
)
def test_the_scoring_options_of_built_in_methods_are_told_apart(name, scoring):
    registry = load_registry()
    method = registry.method(name)
    read = reach_of(method, registry.hashes[method]).attributes
    assert {option for option in method().options if read and option not in read} == scoring
