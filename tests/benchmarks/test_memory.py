import re
import subprocess
import sys

import pytest


@pytest.mark.slow(seconds=40)
def test_methods_fit_on_100_000_wide_features_within_two_gigabytes():
    command = [sys.executable, "-m", "uqbench.benchmarks.speed.memory"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    peaks = [float(peak) for peak in re.findall(r"([\d.]+) GB,", done.stdout)]
    features = 100_000 * 512 * 4 / 1e9
    assert features < min(peaks) <= max(peaks) <= 2
