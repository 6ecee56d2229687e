"""Finds the way to write an operator in terms of simpler ones."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any, TypeVar

import torch
from torch._decomp import decomposition_table

from edgefl.compiler.rules import RULES

Decomposition = Callable[..., Any]
D = TypeVar("D", bound=Decomposition)

OURS: dict[str, Decomposition] = {}

_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd


def decomposes(*operators: str) -> Callable[[D], D]:
    def register(function: D) -> D:
        OURS.update(dict.fromkeys(operators, function))
        return function

    return register


@cache
def decomposition(op: Any) -> Decomposition | None:
    """For an operator with no rule: ours if there is one, or else torch's. It may return NotImplemented."""
    name = op.overloadpacket.__name__
    if torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), _COMPOSITE):
        return partial(op._op_dk, _COMPOSITE)
    if name in RULES or op._schema.is_mutable or torch.Tag.nondeterministic_seeded in op.tags:
        return None
    if op.namespace == "prims":
        return OURS.get(f"prims.{name}") or op.prim_impl
    if ours := OURS.get(name):
        return ours
    # torch writes its simplest operators, and those that make a tensor from nothing, as "prims" that call them again.
    simplest = hasattr(torch.ops.prims, name) or not any("Tensor" in str(each.type) for each in op._schema.arguments)
    return None if simplest else decomposition_table.get(op)
