"""Large matrix products, on which methods with many classes or wide features spend their time."""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor
from torch.utils._python_dispatch import is_in_torch_dispatch_mode

LARGE = 2**18  # entries of a matrix, from which oneDNN wins back the cost of a call
# PyTorch's own product is MKL's, which leaves AVX-512 unused on AMD's processors.
ONE_DNN = (
    torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"
)
BLOCK = 1024  # rows that are worked on at a time, and then stay in the processor's cache
BAND = 512  # columns of a symmetric product, of which only one half is computed
LONG = 2**36  # multiplications, from which float32 is worth a try
WIDEST_SPECTRUM = 1e5  # that float32 may have: the largest eigenvalue over the smallest

Blocks = Callable[[torch.dtype], Iterable[Tensor]]
"""Gives all the rows in that type, a `BLOCK` at a time."""


def product(left: Tensor, right: Tensor) -> Tensor:
    """left @ right, without a gradient."""
    large = max(left.numel(), right.numel()) >= LARGE and len(left) and right.numel()
    exported = is_in_torch_dispatch_mode()
    if ONE_DNN and large and left.is_cpu and left.dtype == torch.float32 and not exported:
        return torch.ops.mkldnn._linear_pointwise(left, right.T, None, "none", [], "")
    return left @ right


def scatter(
    blocks: Blocks, count: int, like: Tensor, exact: bool = False
) -> tuple[Tensor, torch.dtype]:
    """Σ x xᵀ in float64, for `count` centred rows x, and the type that its products had.

    Products in float32 are three times as fast, but drown the smallest eigenvalues of a wide
    spectrum, on which distances rest. They are kept only if the result shows a narrow one, and
    never with `exact`.
    """
    if not exact and like.is_cpu and count * like.shape[-1] ** 2 >= LONG:
        total = _summed(blocks(torch.float32), like)
        if total.isfinite().all() and _is_narrow(total):
            return total, torch.float32
    return _summed(blocks(torch.float64), like), torch.float64


def _summed(blocks: Iterable[Tensor], like: Tensor) -> Tensor:
    width = like.shape[-1]
    total = like.new_zeros(width, width, dtype=torch.float64)
    for rows in blocks:
        # oneDNN would transpose them again for each band.
        columns = rows.T.contiguous() if rows.dtype == torch.float32 else rows.T
        for at in range(0, width, BAND):
            total[at : at + BAND, at:] += product(columns[at : at + BAND], columns[at:].T)
    return total.triu() + total.triu(1).T


def _is_narrow(total: Tensor) -> bool:
    """Of the correlations, since rounding follows each unit's scale, and spares a dead one."""
    scales = total.diagonal().sqrt()
    alive = scales > 0
    sizes = torch.linalg.eigvalsh((total / scales / scales[:, None])[alive][:, alive])
    return bool(len(sizes) and sizes[-1] <= WIDEST_SPECTRUM * sizes[0])
