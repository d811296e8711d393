"""This process's peak memory. It imports no torch, which would count towards that."""

import resource
import sys


def peak_resident_bytes() -> int:
    unit = 1 if sys.platform == "darwin" else 1024
    return unit * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
