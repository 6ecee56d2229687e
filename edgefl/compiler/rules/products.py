"""Matrix products."""

from typing import Any

from edgefl.compiler.rules.registry import Result, rule
from edgefl.compiler.tensor import Tensor


def product(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    """left @ right + bias. Gemm reads either matrix transposed, so neither is moved."""
    orders = [(0, 1) if matrix.lies_in((0, 1)) else (1, 0) for matrix in (left, right)]
    flags: dict[str, Any] = {name: 1 for name, order in zip(("transA", "transB"), orders, strict=True) if order[0]}
    inputs = [left.stored(orders[0]), right.stored(orders[1]), *([bias.stored()] if bias else [])]
    return left.like(left.graph.add("Gemm", *inputs, shape=(left.shape[0], right.shape[1]), **flags))


def products(left: Tensor, right: Tensor) -> Tensor:
    """left @ right for each index of their first axis."""
    count, rows, _ = left.shape
    if count == 1:
        return product(left.reshape(left.shape[1:]), right.reshape(right.shape[1:])).reshape([1, rows, right.shape[2]])
    return left.like(left.graph.add("MatMul", left.stored(), right.stored(), shape=[count, rows, right.shape[2]]))


@rule("mm")
def mm(_: Result, left: Tensor, right: Tensor) -> Tensor:
    return product(left, right)


@rule("addmm")
def addmm(_: Result, bias: Tensor, left: Tensor, right: Tensor, beta: float = 1, alpha: float = 1) -> Tensor:
    return product(left * alpha, right, bias * beta)


@rule("bmm")
def bmm(_: Result, left: Tensor, right: Tensor) -> Tensor:
    return products(left, right)
