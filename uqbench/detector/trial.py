"""Trying a new detector on dead frames, so that whoever exports it sees what it lets through."""

from collections import defaultdict
from collections.abc import Callable

import numpy as np
import torch

from uqbench.detector.detector import Detector
from uqbench.detector.manifest import DetectorRecord
from uqbench.messages.errors import BadInput

ACCEPTED, UNTRIED = "ACCEPTED", "not tried on the method, whose code export was not given"


def try_dead_frames(
    about: DetectorRecord, detector: Callable[[], Detector]
) -> dict[str, list[str]]:
    """By outcome, the kinds of frame that had it. A kind is accepted if one of its frames is.

    The detector is built only for frames that pass the check, since it may need a plugin.
    """
    if not (kind := about.preprocessing) or not (kinds := kind.dead_examples()):
        return {}
    frames = [(name, frame) for name, own in kinds.items() for frame in own]
    stored = torch.from_numpy(np.stack([frame for _, frame in frames]))
    faults = []
    if about.frame_limits:
        faults = kind.faults(kind.normaliser(stored.device)(stored), about.frame_limits)
    reasons = [next((x for x, found in faults if found[at]), "") for at in range(len(frames))]
    outcomes = [f"rejected as {reason}" for reason in reasons]
    if passed := [at for at, reason in enumerate(reasons) if not reason]:
        try:
            built = detector()
        except BadInput:
            found = [UNTRIED] * len(passed)
        else:
            rows = built.decide(stored[passed])
            found = [ACCEPTED if row.accepted else "rejected by the threshold" for row in rows]
        for at, outcome in zip(passed, found, strict=True):
            outcomes[at] = outcome
    grouped = defaultdict(list)
    for name in kinds:
        own = [outcome for (each, _), outcome in zip(frames, outcomes, strict=True) if each == name]
        grouped[next((x for x in (ACCEPTED, UNTRIED) if x in own), own[0])].append(name)
    return dict(grouped)
