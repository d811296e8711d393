"""Seeds derived from what is being done, so that nothing depends on what ran before."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

from uqbench.store.files import digest


def derive_seed(*parts: int | str) -> int:
    # The CPU generator reads only 32 bits of its seed.
    return int(digest(*parts)[:8], 16)


def seed_torch(seed: int, device: torch.device) -> None:
    # torch.manual_seed visits every backend, which is too slow to do at each step.
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        with torch.cuda.device(device):
            torch.cuda.manual_seed(seed)
    elif device.type == "mps":
        torch.mps.manual_seed(seed)


def seed_everything(seed: int, device: torch.device) -> None:
    """Seed torch, and the global generators that a plugin might draw from."""
    seed_torch(seed, device)
    np.random.seed(seed)
    random.seed(seed)


@contextmanager
def own_randomness() -> Iterator[None]:
    """Leave the caller's random generators and number of threads as they were."""
    threads = torch.get_num_threads()
    states = np.random.get_state(), random.getstate()
    devices = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []
    try:
        with torch.random.fork_rng(devices):
            yield
    finally:
        torch.set_num_threads(threads)
        np.random.set_state(states[0])
        random.setstate(states[1])
