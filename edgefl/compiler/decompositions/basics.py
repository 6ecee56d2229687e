"""Small operators that torch would decompose badly or not at all."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from edgefl.compiler.decompositions.registry import OURS, decomposes


def _filled(fill: float, size: Sequence[int], *_: Any, dtype: torch.dtype | None = None, **__: Any) -> Tensor:
    return torch.full(size, fill, dtype=dtype or torch.float32)


def _filled_new(fill: float, x: Tensor, size: Sequence[int], *_: Any, **options: Any) -> Tensor:
    return _filled(fill, size, dtype=options.get("dtype") or x.dtype)


def _filled_like(fill: float, x: Tensor, **options: Any) -> Tensor:
    return torch.full_like(x, fill, **options)


for _name, _fill in {"empty": 0, "zeros": 0, "ones": 1}.items():
    OURS[_name] = partial(_filled, _fill)
    OURS[f"new_{_name}"] = partial(_filled_new, _fill)
    OURS[f"{_name}_like"] = partial(_filled_like, _fill)
OURS["new_empty_strided"] = OURS["new_empty"]
OURS["new_full"] = lambda x, size, fill, **options: _filled_new(fill, x, size, **options)
OURS["zero"] = torch.zeros_like
OURS["rsqrt"] = lambda x: x.sqrt().reciprocal()
OURS["log1p"] = lambda x: (x + 1).log()
OURS["expm1"] = lambda x: x.exp() - 1
OURS["log2"] = lambda x: x.log() / math.log(2)
OURS["log10"] = lambda x: x.log() / math.log(10)
OURS["clamp_max"] = lambda x, high: x.clamp(max=high)
OURS["tanh_backward"] = lambda gradient, y: gradient * (1 - y * y)
OURS["sigmoid_backward"] = lambda gradient, y: gradient * (y - y * y)
OURS["prims.convert_element_type"] = lambda x, dtype: x.to(dtype)
OURS["argmax"] = lambda x, dim=None, keepdim=False: NotImplemented if dim is None else x.max(dim, keepdim).indices


@decomposes("slice_backward")
def slice_backward(gradient: Tensor, size: Sequence[int], *bounds: int) -> Tensor:
    return torch.slice_scatter(gradient.new_zeros(size), gradient, *bounds)


@decomposes("select_backward")
def select_backward(gradient: Tensor, size: Sequence[int], axis: int, index: int) -> Tensor:
    return torch.select_scatter(gradient.new_zeros(size), gradient, axis, index)


@decomposes("var")
def variance(
    x: Tensor, axes: list[int] | None = None, *, correction: float | None = None, keepdim: bool = False
) -> Tensor:
    squares = (x - x.mean(axes, keepdim=True)).square().sum(axes, keepdim=keepdim)
    return squares / (x.numel() // squares.numel() - (1 if correction is None else correction))


OURS["std"] = lambda *args, **options: variance(*args, **options).sqrt()
OURS["var_mean"] = lambda x, axes=None, **options: (
    variance(x, axes, **options),
    x.mean(axes, keepdim=options.get("keepdim", False)),
)


@decomposes("linalg_vector_norm")
def vector_norm(x: Tensor, order: float = 2, axes: list[int] | None = None, keepdim: bool = False, **_: Any) -> Any:
    if not 0 < order < math.inf:
        return NotImplemented
    return x.abs().pow(order).sum(axes, keepdim=keepdim).pow(1 / order)
