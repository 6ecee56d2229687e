"""Indexing with tensors, as selections along one axis; and its gradients, as sums into one."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from edgefl.compiler.decompositions.registry import decomposes


@decomposes("embedding")
def embedding(table: Tensor, indices: Tensor, *_: Any) -> Tensor:
    return table.index_select(0, indices.flatten()).view(*indices.shape, -1)


@decomposes("embedding_dense_backward")
def embedding_backward(gradient: Tensor, indices: Tensor, rows: int, padding: int, by_frequency: bool) -> Any:
    if by_frequency:
        return NotImplemented
    gradient = gradient * (indices != padding).unsqueeze(-1)
    return index_add(gradient.new_zeros(rows, gradient.shape[-1]), 0, indices.flatten(), gradient.flatten(0, -2))


@decomposes("index_add")
def index_add(x: Tensor, axis: int, index: Tensor, source: Tensor, alpha: float = 1) -> Tensor:
    spread = index.view([-1 if each == axis % x.ndim else 1 for each in range(x.ndim)]).expand_as(source)
    return x.scatter_add(axis, spread, source if alpha == 1 else source * alpha)


def _merged(x: Tensor, indices: Sequence[Tensor | None]) -> tuple[Tensor, int, Tensor] | None:
    """x with the indexed axes as one, that axis, and the positions in it. None unless they are neighbours."""
    given = {axis: index for axis, index in enumerate(indices) if index is not None}
    first, last = min(given), max(given)
    if len(given) <= last - first or any(index.dtype == torch.bool for index in given.values()):
        return None
    positions = torch.zeros((), dtype=torch.int64)
    for axis, index in given.items():
        positions = positions * x.shape[axis] + torch.where(index < 0, index + x.shape[axis], index)
    return x.flatten(first, last), first, positions


@decomposes("index", "_unsafe_index")
def index(x: Tensor, indices: Sequence[Tensor | None]) -> Any:
    if not (merged := _merged(x, indices)):
        return NotImplemented
    x, axis, positions = merged
    return x.index_select(axis, positions.flatten()).view(*x.shape[:axis], *positions.shape, *x.shape[axis + 1 :])


@decomposes("index_put", "_index_put_impl", "_unsafe_index_put")
def index_put(x: Tensor, indices: Sequence[Any], source: Tensor, accumulate: bool = False, *_: Any) -> Any:
    if len(indices) == 1 and indices[0].dtype == torch.bool and source.ndim == 0 and not accumulate:
        return torch.where(indices[0].reshape(*indices[0].shape, *[1] * (x.ndim - indices[0].ndim)), source, x)
    if not (merged := _merged(x, indices)) or not accumulate:
        return NotImplemented
    flat, axis, positions = merged
    source = source.reshape(*flat.shape[:axis], -1, *flat.shape[axis + 1 :])
    return index_add(flat, axis, positions.flatten(), source).reshape(x.shape)


def _window_positions(length: int, size: int, step: int) -> Tensor:
    return (torch.arange(0, length - size + 1, step).unsqueeze(1) + torch.arange(size)).flatten()


@decomposes("unfold")
def unfold(x: Tensor, axis: int, size: int, step: int) -> Tensor:
    axis %= x.ndim
    windows = x.index_select(axis, _window_positions(x.shape[axis], size, step))
    return torch.unflatten(windows, axis, (-1, size)).movedim(axis + 1, -1)


@decomposes("unfold_backward")
def unfold_backward(gradient: Tensor, shape: Sequence[int], axis: int, size: int, step: int) -> Tensor:
    axis %= len(shape)
    windows = gradient.movedim(-1, axis + 1).flatten(axis, axis + 1)
    return index_add(gradient.new_zeros(shape), axis, _window_positions(shape[axis], size, step), windows)
