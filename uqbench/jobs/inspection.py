"""A first look at a user's own classifier, before any figure rests on it."""

import torch

from uqbench.data.prepared import Prepared
from uqbench.data.split import Split
from uqbench.errors import BadInput
from uqbench.inference import forward
from uqbench.jobs.collecting import at_chance
from uqbench.model import Classifier
from uqbench.progress import say


def inspect_checkpoint(prepared: Prepared, device: torch.device) -> None:
    """Print how the classifier is fed, and refuse it if that leaves it at chance."""
    preprocessing, geometry = prepared.preprocessing, prepared.preprocessing.geometry
    assert prepared.classifier is not None and geometry is not None
    say(
        f"Preprocessing: {geometry.resize} to {geometry.height}×{geometry.width} "
        f"({geometry.interpolation}, keeping {geometry.crop_fraction:g} of the side), "
        f"mean {list(preprocessing.mean)}, deviation {list(preprocessing.deviation)}"
    )
    say(f"Class order: {', '.join(prepared.classes)}")
    model = Classifier(prepared.architecture.network(), len(prepared.classes))
    model.load_state_dict(prepared.classifier)
    validation = prepared.splits["validation"]
    split = Split(validation.data.inputs, validation.rows, validation.labels, preprocessing, device)
    outputs = forward(model.to(device), split, "validation")
    predictions = outputs.logits.argmax(dim=1).cpu().numpy()
    accuracy = (predictions == validation.labels).mean()
    say(f"Validation accuracy: {accuracy:.3f}")
    if at_chance(predictions, validation.labels, len(prepared.classes)):
        raise BadInput(
            f"The checkpoint's validation accuracy, {accuracy:.3f}, is near chance. Check the "
            "class order (--classes) and the preprocessing (--size, --resize, --mean, --deviation) "
            "against those it was trained with."
        )
