import re

import pytest

from uqbench.inputs.images.geometry import Geometry
from uqbench.messages.errors import BadInput, DataUnavailable
from uqbench.networks import timm_models

DINOV2 = "vit_small_patch14_dinov2.lvd142m"


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("facebook/dinov2-small", DINOV2),
        ("dinov2", DINOV2),
        ("dinov2_vitb14_reg", "vit_base_patch14_reg4_dinov2.lvd142m"),
        ("hf_hub:timm/resnet18.a1_in1k", "resnet18.a1_in1k"),
        ("microsoft/resnet-50", "resnet50.a1_in1k"),
    ],
)
def test_a_name_from_a_hub_is_answered_with_timms(typed, meant):
    with pytest.raises(BadInput, match=f"--backbone {re.escape(meant)}"):
        timm_models.configuration(typed)
    assert timm_models.has_weights(meant)


def test_notes_give_a_faster_size_and_one_of_whole_patches():
    def notes(side, settled, name=DINOV2):
        return timm_models.size_notes(name, Geometry(height=side, width=side, channels=3), settled)

    assert "--size 224 it has 5 times fewer" in notes(518, False)[0]
    assert "--size 196 or --size 210" in notes(200, True)[0]
    assert notes(518, True) == notes(224, True) == notes(200, True, "resnet18") == []


def test_a_size_that_a_network_cannot_take_is_answered_with_one_that_it_can():
    with pytest.raises(BadInput, match=r"8×8 pixels.*Pass --size 160") as raised:
        timm_models.backbone("test_vit", (3, 8, 8))
    assert str(raised.value).count("cannot take") == 1


class ProxyError(Exception):
    """Like that of httpx, it is no OSError."""


@pytest.mark.parametrize("error", [OSError, ProxyError])
def test_missing_weights_are_not_blamed_on_the_size(monkeypatch, error):
    def unreachable(*arguments, **options):
        raise error("No connection.")

    monkeypatch.setattr(timm_models.timm, "create_model", unreachable)
    with pytest.raises(DataUnavailable, match="No connection"):
        timm_models.backbone(DINOV2, (3, 224, 224), pretrained=True)
