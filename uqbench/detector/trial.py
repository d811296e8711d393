"""Trying a new detector on dead frames, so that whoever exports it sees what it lets through."""

from collections import defaultdict
from collections.abc import Callable

import numpy as np
import torch

from uqbench.detector.detector import Detector
from uqbench.detector.manifest import DetectorRecord
from uqbench.inputs.images.conversion import conform
from uqbench.inputs.images.dead_frames import dead_frames
from uqbench.messages.errors import BadInput

ACCEPTED, UNTRIED = "ACCEPTED", "not tried on the method, whose code export was not given"


def try_dead_frames(
    about: DetectorRecord, detector: Callable[[], Detector]
) -> dict[str, list[str]]:
    """By outcome, the kinds of frame that had it. A kind is accepted if one of its frames is.

    The detector is built only for frames that pass the check, since it may need a plugin.
    """
    geometry = about.preprocessing.geometry if about.preprocessing else None
    if geometry is None:
        return {}
    kinds = dead_frames(geometry.height, geometry.width)
    frames = [(kind, frame) for kind, own in kinds.items() for frame in own]
    reasons = [""] * len(frames)
    if about.frame_limits:
        images = torch.from_numpy(np.stack([conform(frame, geometry) for _, frame in frames]))
        reasons = about.frame_limits.faults(images, geometry)
    outcomes = [f"rejected as {reason}" for reason in reasons]
    if passed := [at for at, reason in enumerate(reasons) if not reason]:
        try:
            built = detector()
        except BadInput:
            found = [UNTRIED] * len(passed)
        else:
            rows = built.stream([frames[at][1] for at in passed])
            found = [ACCEPTED if row.accepted else "rejected by the threshold" for row in rows]
        for at, outcome in zip(passed, found, strict=True):
            outcomes[at] = outcome
    grouped = defaultdict(list)
    for kind in kinds:
        own = [outcome for (each, _), outcome in zip(frames, outcomes, strict=True) if each == kind]
        grouped[next((x for x in (ACCEPTED, UNTRIED) if x in own), own[0])].append(kind)
    return dict(grouped)
