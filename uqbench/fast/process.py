"""Settings that hold for a whole process."""

import ctypes
import platform

# From glibc's malloc.h.
M_TRIM_THRESHOLD = -1
M_MMAP_THRESHOLD = -3


def prepare_process() -> None:
    """Make glibc keep freed tensors' memory for the next step. Elsewhere, do nothing.

    By default glibc hands large blocks back to the kernel, so that every step pays a page fault
    for each 4 KiB of its activations.
    """
    if platform.libc_ver()[0] != "glibc":
        return
    libc = ctypes.CDLL(None)
    if not libc.mallopt(M_MMAP_THRESHOLD, 2**27):
        libc.mallopt(M_MMAP_THRESHOLD, 2**25)  # the most that older versions allow
    libc.mallopt(M_TRIM_THRESHOLD, 2**31 - 1)
