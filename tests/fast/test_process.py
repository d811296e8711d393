import platform
import subprocess
import sys

import pytest
import torch
from torch import nn

from uqbench.fast.process import threads_for
from uqbench.training.randomness import own_randomness

COUNT_FAULTS = """
import resource, runpy, sys

def faults():
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    for _ in range(8):
        bytearray(b"x") * 30_000_000, bytearray(b"x") * 30_000_000, bytearray(b"x") * 30_000_000
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before

plain = faults()
runpy.run_path(sys.argv[1])["prepare_process"]()
print(plain, faults())
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc is tuned")
def test_large_blocks_are_reused_without_page_faults():
    from uqbench.fast import process

    command = [sys.executable, "-c", COUNT_FAULTS, process.__file__]
    plain, prepared = map(int, subprocess.check_output(command).split())
    assert prepared < plain / 3


@pytest.mark.parametrize(
    ("model", "threads"),
    [(nn.Linear(64, 64), 1), (nn.Linear(512, 512), 2), (nn.Conv2d(1, 1, 3), 2)],
)
def test_only_a_tiny_network_trains_on_one_thread(model, threads):
    with own_randomness():
        torch.set_num_threads(2)
        with threads_for(model, 64):
            assert torch.get_num_threads() == threads
        assert torch.get_num_threads() == 2
