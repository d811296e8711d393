"""Operators that ONNX lacks, rounds badly or has only in float32, written with others."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

aten = torch.ops.aten


def _log1p(values: Tensor) -> Tensor:
    """ONNX's log(1 + x) is 0 for a tiny x, which would tie all confident predictions."""
    whole = 1 + values
    return torch.where(values.abs() < 1e-5, values - values * values / 2, whole.log())


def _expm1(values: Tensor) -> Tensor:
    return torch.where(values.abs() < 1e-5, values + values * values / 2, values.exp() - 1)


def _softplus(values: Tensor, beta: float = 1, threshold: float = 20) -> Tensor:
    return values.clamp_min(0) + _log1p((-beta * values.abs()).exp()) / beta


def _nan_to_num(
    values: Tensor,
    nan: float | None = None,
    posinf: float | None = None,
    neginf: float | None = None,
) -> Tensor:
    limits = torch.finfo(values.dtype)
    for found, given, default in (
        (values.isnan(), nan, 0.0),
        (values == math.inf, posinf, limits.max),
        (values == -math.inf, neginf, limits.min),
    ):
        # As a tensor, since the exporter would round a number to float32.
        replacement = torch.full((), default if given is None else given, dtype=values.dtype)
        values = torch.where(found, replacement, values)
    return values


def _kthvalue(values: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> tuple[Tensor, ...]:
    last = (each.narrow(dim, k - 1, 1) for each in values.topk(k, dim, largest=False))
    return tuple(each if keepdim else each.squeeze(dim) for each in last)


def _median(values: Tensor, dim: int, keepdim: bool = False) -> tuple[Tensor, ...]:
    return _kthvalue(values, (values.shape[dim] + 1) // 2, dim, keepdim)


def _cdist(one: Tensor, other: Tensor, p: float = 2, mode: int | None = None) -> Tensor:
    return torch.linalg.vector_norm(one.unsqueeze(-2) - other.unsqueeze(-3), p, dim=-1)


def _solve_triangular(
    matrix: Tensor, values: Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> Tensor:
    """ONNX solves nothing. But the inverse of a fitted matrix is a constant of the graph."""
    matrix = matrix.triu(int(unitriangular)) if upper else matrix.tril(-int(unitriangular))
    if unitriangular:
        matrix = matrix + torch.eye(matrix.shape[-1])
    inverse = torch.linalg.inv_ex(matrix.double()).inverse
    inverse = inverse.triu() if upper else inverse.tril()  # pivoting leaves noise in the zeros
    return (inverse @ values.double() if left else values.double() @ inverse).to(values.dtype)


def _cholesky_solve(values: Tensor, root: Tensor, upper: bool = False) -> Tensor:
    return torch.cholesky_inverse(root, upper) @ values


def _in_float32(operator: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Any]:
    def compute(values: Tensor) -> Any:
        is_double = values.dtype == torch.float64
        return operator(values.float()).double() if is_double else NotImplemented

    return compute


DECOMPOSITIONS: dict[Any, Callable[..., Any]] = {
    aten.log1p.default: _log1p,
    aten.expm1.default: _expm1,
    aten.softplus.default: _softplus,
    aten.nan_to_num.default: _nan_to_num,
    aten.kthvalue.default: _kthvalue,
    aten.median.dim: _median,
    aten._cdist_forward.default: _cdist,
    aten._euclidean_dist.default: _cdist,
    aten.linalg_solve_triangular.default: _solve_triangular,
    aten.cholesky_solve.default: _cholesky_solve,
}
DECOMPOSITIONS |= {
    each.default: _in_float32(each.default)
    for each in (aten.acos, aten.asin, aten.atan, aten.tan, aten.erf, aten.cosh, aten.sinh)
}
