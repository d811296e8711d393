"""A data set in datasets/ is tested because it is there."""

import pytest

from uqbench import DataUnavailable
from uqbench.experiment.registered import Registered
from uqbench.plugins.registry import load_registry


def test_no_file_fails_at_import():
    assert [plugin.traceback for plugin in load_registry().broken] == []


@pytest.mark.parametrize("name", load_registry().datasets)
def test_offline_each_split_is_valid_and_repeatable_or_is_said_to_be_unavailable(name):
    kind = load_registry().datasets[name]
    for split in kind.splits:
        try:
            data = Registered(kind()).stored(split)
        except DataUnavailable as error:
            assert str(error), "Say how to get the data."
            continue
        data.check(f"{name}:{split}")
        assert Registered(kind()).stored(split).inputs_digest() == data.inputs_digest()
