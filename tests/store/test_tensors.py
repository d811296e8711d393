import numpy as np
import pytest
import torch

from uqbench.store.tensors import Damaged, Unsaveable, load_state, save_state


def test_nested_state_comes_back_with_its_types(tmp_path):
    weight = torch.arange(24.0).reshape(1, 2, 3, 4).to(memory_format=torch.channels_last)
    state = {
        "tensors": [weight, weight, torch.tensor(3), torch.empty(0, 2), torch.tensor([True])],
        "a.b": torch.ones(1),
        "a": {"b": torch.zeros(1), 7: (1.5, None, "text", float("inf"))},
        "array": np.arange(3)[::-1],
    }
    save_state(tmp_path / "state", state)
    loaded = load_state(tmp_path / "state")
    torch.testing.assert_close(loaded["tensors"], state["tensors"])
    assert (loaded["a.b"], loaded["a"]["b"]) == (1, 0)
    assert loaded["a"][7] == (1.5, None, "text", float("inf"))
    assert isinstance(loaded["array"], np.ndarray) and loaded["array"].tolist() == [2, 1, 0]


def test_what_would_need_code_is_refused_by_name(tmp_path):
    with pytest.raises(Unsaveable, match=r"'fitted\.index' is a object"):
        save_state(tmp_path / "state", {"fitted": {"index": object()}})
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: content[:-1],
        lambda content: content[:-1] + b"\x01",
        lambda content: content.replace(b"12345", b"12346"),
        lambda content: b"",
    ],
)
def test_any_damage_is_noticed(tmp_path, damage):
    file = tmp_path / "state"
    save_state(file, {"step": 12345, "weight": torch.zeros(4)})
    file.write_bytes(damage(file.read_bytes()))
    with pytest.raises(Damaged):
        load_state(file)
