"""A computation as a flat list of ATen calls."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from edgefl.compiler.graph import BATCH, Shape
from edgefl.compiler.layers import Layer


@dataclass(frozen=True)
class Ref:
    """One tensor on a tape."""

    index: int
    shape: Shape
    dtype: torch.dtype


@dataclass(frozen=True)
class Call:
    op: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    result: Any
    layer: Layer


@dataclass
class Tape:
    inputs: dict[str, Ref] = field(default_factory=dict)
    literals: dict[int, torch.Tensor] = field(default_factory=dict)  # tensors that are written in the model's code
    calls: list[Call] = field(default_factory=list)
    outputs: dict[str, Ref] = field(default_factory=dict)


def mapped(kind: type, function: Callable[[Any], Any], tree: Any) -> Any:
    """The tree with the function applied to each leaf of that kind."""
    if isinstance(tree, kind):
        return function(tree)
    if isinstance(tree, list | tuple):
        return [mapped(kind, function, each) for each in tree]
    if isinstance(tree, dict):
        return {key: mapped(kind, function, each) for key, each in tree.items()}
    return tree


def leaves(kind: type, tree: Any) -> list[Any]:
    found: list[Any] = []
    mapped(kind, found.append, tree)
    return found


def results(call: Call, values: Any) -> dict[int, Any]:
    """What a call returned, by the index of each result."""
    pairs = zip(call.result, values, strict=True) if isinstance(call.result, list) else [(call.result, values)]
    return {ref.index: value for ref, value in pairs if isinstance(ref, Ref)}


def any_batch(tapes: Mapping[int, Tape]) -> Tape:
    """One tape for every batch size, from those of two: numbers that grew with the batch become BATCH multiples."""
    (small, first), (large, second) = tapes.items()

    def merged(one: Any, other: Any) -> Any:
        if isinstance(one, Ref) and isinstance(other, Ref) and one.index == other.index:
            if one.index in first.literals and one.shape != other.shape:
                raise ValueError
            return replace(one, shape=tuple(merged(one.shape, other.shape)))
        if isinstance(one, list | tuple):
            return [merged(*pair) for pair in zip(one, other, strict=True)]
        if isinstance(one, dict):
            return {key: merged(one[key], other[key]) for key in one}
        if one == other or repr(one) == repr(other):
            return one
        if isinstance(one, int | float) and one * large == other * small and one % small == 0:
            return int(one) // small * BATCH
        raise ValueError

    calls = []
    for one, other in zip(first.calls, second.calls, strict=False):
        try:
            calls.append(Call(*merged(list(vars(one).values()), list(vars(other).values()))))
        except (ValueError, TypeError, KeyError):
            reason = (
                "changes from batch to batch, as when it reads a tensor's values in Python or lacks batch_first=True"
            )
            raise one.layer.refusal(reason) from None
    return Tape(merged(first.inputs, second.inputs), first.literals, calls, merged(first.outputs, second.outputs))
