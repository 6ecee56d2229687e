"""Operators that work number by number."""

from functools import partial
from typing import Any

import numpy as np

from edgefl.compiler.graph import UnsupportedError
from edgefl.compiler.rules.registry import RULES, Result, rule
from edgefl.compiler.tensor import Tensor, elementwise

Operand = Tensor | float

_DIRECT = {
    "abs": "Abs",
    "atan": "Atan",
    "ceil": "Ceil",
    "cos": "Cos",
    "erf": "Erf",
    "exp": "Exp",
    "floor": "Floor",
    "log": "Log",
    "maximum": "Max",
    "minimum": "Min",
    "neg": "Neg",
    "reciprocal": "Reciprocal",
    "relu": "Relu",
    "round": "Round",
    "sgn": "Sign",
    "sigmoid": "Sigmoid",
    "sign": "Sign",
    "sin": "Sin",
    "sqrt": "Sqrt",
    "tanh": "Tanh",
}
_COMPARISONS = {
    "eq": "Equal",
    "ge": "GreaterOrEqual",
    "gt": "Greater",
    "le": "LessOrEqual",
    "lt": "Less",
    "isnan": "IsNaN",
}
_LOGIC = {"and": "And", "not": "Not", "or": "Or", "xor": "Xor"}


def _as_result(result: Result, operand: Operand) -> Tensor:
    if isinstance(operand, Tensor):
        return operand.cast(result.dtype)
    return Tensor.scalar(result.graph, operand, result.dtype)


def _direct(op: str, result: Result, *operands: Operand) -> Tensor:
    return elementwise(op, *(_as_result(result, operand) for operand in operands))


def _compare(op: str, result: Result, *operands: Operand) -> Tensor:
    return elementwise(op, *(each.cast(np.float32) if isinstance(each, Tensor) else each for each in operands))


def _logic(op: str, result: Result, *operands: Operand) -> Tensor:
    if result.dtype != np.bool_:
        raise UnsupportedError("works on the bits of integers")
    return _direct(op, result, *operands)


RULES.update({name: partial(_direct, op) for name, op in _DIRECT.items()})
RULES.update({name: partial(_compare, op) for name, op in _COMPARISONS.items()})
RULES.update({f"{kind}_{name}": partial(_logic, op) for name, op in _LOGIC.items() for kind in ("logical", "bitwise")})


@rule("ne")
def not_equal(result: Result, left: Tensor, right: Operand) -> Tensor:
    return elementwise("Not", _compare("Equal", result, left, right))


@rule("add")
def add(result: Result, left: Operand, right: Operand, alpha: float = 1) -> Tensor:
    return _as_result(result, left) + _as_result(result, right) * alpha


@rule("sub")
def subtract(result: Result, left: Operand, right: Operand, alpha: float = 1) -> Tensor:
    return _as_result(result, left) - _as_result(result, right) * alpha


@rule("rsub")
def subtract_from(result: Result, left: Operand, right: Operand, alpha: float = 1) -> Tensor:
    return subtract(result, right, left, alpha)


@rule("mul")
def multiply(result: Result, left: Operand, right: Operand) -> Tensor:
    factors = [_as_result(result, operand) for operand in (left, right)]
    for one, other in (factors, factors[::-1]):
        if one.value is result.graph.constant(1, result.dtype):
            return other.expand(result.shape)
    return elementwise("And" if result.dtype == np.bool_ else "Mul", *factors)


@rule("div")
def divide(result: Result, left: Operand, right: Operand, rounding_mode: str | None = None) -> Tensor:
    if rounding_mode:
        raise UnsupportedError("divides with rounding")
    return _direct("Div", result, left, right)


@rule("pow")
def power(result: Result, base: Operand, exponent: Operand) -> Tensor:
    x = _as_result(result, base)
    if exponent in (1, 2, 3):
        return x if exponent == 1 else x * x if exponent == 2 else x * x * x
    return _direct("Pow", result, x, exponent)


@rule("clamp", "clamp_min")
def clamp(result: Result, x: Tensor, low: Operand | None = None, high: Operand | None = None) -> Tensor:
    x = x if low is None else _direct("Max", result, x, low)
    return x if high is None else _direct("Min", result, x, high)


@rule("hardtanh")
def hardtanh(result: Result, x: Tensor, low: float = -1, high: float = 1) -> Tensor:
    return clamp(result, x, low, high)


@rule("where")
def where(result: Result, condition: Tensor, chosen: Operand, other: Operand) -> Tensor:
    return elementwise("Where", condition, _as_result(result, chosen), _as_result(result, other))


@rule("masked_fill")
def masked_fill(result: Result, x: Tensor, mask: Tensor, fill: Operand) -> Tensor:
    return where(result, mask, fill, x)


@rule("threshold_backward")
def threshold_backward(result: Result, gradient: Tensor, x: Tensor, threshold: float) -> Tensor:
    return gradient * elementwise("Greater", x, threshold).cast(result.dtype)  # several times faster than Where


@rule("_to_copy")
def convert(result: Result, x: Tensor, **_: Any) -> Tensor:
    return x.cast(result.dtype)


@rule("copy")
def copy(result: Result, _: Tensor, source: Tensor, non_blocking: bool = False) -> Tensor:
    return source.cast(result.dtype).expand(result.shape)


@rule("full", "full_like", "fill")
def full(result: Result, _like: object, fill: Operand, **_: Any) -> Tensor:
    return _as_result(result, fill).expand(result.shape)
