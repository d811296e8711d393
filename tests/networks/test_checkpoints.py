import argparse
import json
import typing
from collections import defaultdict
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from safetensors.torch import save_file

from uqbench.messages.errors import BadInput
from uqbench.networks.checkpoints import load_into, read_checkpoint

BACKBONE = "test_resnet"


def network(seed, classes=7):
    torch.manual_seed(seed)
    return timm.create_model(BACKBONE, num_classes=classes)


def prefixed(prefix, seed):
    return {prefix + key: value for key, value in network(seed).state_dict().items()}


def assert_loads(path, seed):
    checkpoint = read_checkpoint(path)
    loaded = network(99)
    description = load_into(loaded, checkpoint)
    torch.testing.assert_close(loaded.state_dict(), network(seed).state_dict(), rtol=0, atol=0)
    return description


def test_timms_trainer_file_gives_its_averaged_weights(tmp_path):
    content = {
        "epoch": 3,
        "args": argparse.Namespace(model=BACKBONE, output=Path("runs")),
        "state_dict": prefixed("module.", 1),
        "state_dict_ema": prefixed("module.", 2),
        "optimizer": torch.optim.SGD(network(1).parameters()).state_dict(),
        "metric": np.float64(91.5),
    }
    torch.save(content, tmp_path / "best.pth.tar")
    description = assert_loads(tmp_path / "best.pth.tar", 2)
    assert "EMA" in description
    assert "epoch 3" in description


@pytest.mark.parametrize("prefix", ["", "module._orig_mod.", "model."])
def test_state_dicts_and_safetensors_load(tmp_path, prefix):
    torch.save(prefixed(prefix, 1), tmp_path / "a.pt")
    save_file(prefixed(prefix, 2), tmp_path / "a.safetensors")
    assert_loads(tmp_path / "a.pt", 1)
    assert_loads(tmp_path / "a.safetensors", 2)


def test_a_file_that_needs_code_is_refused_without_running_it(tmp_path):
    class Touches:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    torch.save({"state_dict": prefixed("", 1), "extra": Touches()}, tmp_path / "a.pt")
    with pytest.raises(BadInput, match="runs no code"):
        read_checkpoint(tmp_path / "a.pt")
    assert not (tmp_path / "ran").exists()


def test_a_mismatch_names_keys_and_shapes(tmp_path):
    weights = prefixed("", 1)
    weights["extra.bias"] = weights.pop("bn1.bias")
    torch.save(weights, tmp_path / "a.pt")
    checkpoint = read_checkpoint(tmp_path / "a.pt")
    with pytest.raises(BadInput, match=r"(?s)'bn1.bias'.*'extra.bias'.*fc.bias is \(7,\).*\(3,\)"):
        load_into(network(0, classes=3), checkpoint)


@pytest.mark.parametrize("name", ["a.pt", "a.safetensors"])
@pytest.mark.parametrize("content", [b"", b"text, and no weights"])
def test_other_files_are_refused(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(BadInput, match="damaged"):
        read_checkpoint(tmp_path / name)


@pytest.mark.parametrize(
    ("content", "message"),
    [({"epoch": 1}, "only 'epoch'"), ({"fc.bias": torch.tensor([torch.nan])}, "NaN weights")],
)
def test_useless_contents_are_refused(tmp_path, content, message):
    torch.save(content, tmp_path / "a.pt")
    with pytest.raises(BadInput, match=message):
        read_checkpoint(tmp_path / "a.pt")


def test_a_part_that_was_compiled_or_made_parallel_loads(tmp_path):
    weights = {
        key.replace("layer1.", "layer1._orig_mod.").replace("layer2.", "layer2.module."): value
        for key, value in prefixed("model._orig_mod.", 1).items()
    }
    torch.save(weights, tmp_path / "a.pt")
    assert_loads(tmp_path / "a.pt", 1)


def test_objects_among_a_trainers_settings_are_passed_over(tmp_path):
    class Config:
        """Pickled as OmegaConf's are: with types, a cache and a parent."""

        def __reduce__(self):
            state = {"type": typing.Any, "cache": defaultdict(dict, a={}), "parent": self}
            return Path.touch, (tmp_path / "ran",), state

    settings = {"cfg": Config(), "optimizer": partial(torch.optim.Adam, lr=0.1), "net": network(2)}
    content = {"state_dict": prefixed("net.", 1), "hyper_parameters": settings}
    torch.save(content, tmp_path / "a.ckpt")
    assert_loads(tmp_path / "a.ckpt", 1)
    assert not (tmp_path / "ran").exists()
    torch.save(network(1), tmp_path / "whole.pt")
    with pytest.raises(BadInput, match=r"needs timm.*ResNet to load"):
        read_checkpoint(tmp_path / "whole.pt")


def test_a_folder_loads_from_one_file_or_from_shards(tmp_path):
    with pytest.raises(BadInput, match="It has no weights"):
        read_checkpoint(tmp_path)
    weights = prefixed("", 1)
    shards = {key: f"model-0000{at % 2}.safetensors" for at, key in enumerate(weights)}
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
    for name in {*shards.values()}:
        with pytest.raises(BadInput, match="lacks 'model-0000"):
            read_checkpoint(tmp_path)
        save_file({key: weights[key] for key in shards if shards[key] == name}, tmp_path / name)
    assert_loads(tmp_path, 1)
    save_file(prefixed("", 2), tmp_path / "model.safetensors")
    assert_loads(tmp_path, 2)
