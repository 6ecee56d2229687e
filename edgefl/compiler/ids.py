"""Finds the channels that a module turns into whole numbers, as for an Embedding. Scaling would ruin those."""

from contextlib import suppress
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from edgefl.compiler.graph import Shape
from edgefl.compiler.isolation import plain_torch, private_copy
from edgefl.compiler.models.marks import SCALES_ITSELF
from edgefl.compiler.recorder import EagerMode
from edgefl.compiler.tape import leaves

_MOVES = {"view", "_unsafe_view", "slice", "select", "permute", "transpose", "t", "squeeze", "unsqueeze", "expand"}
_MOVES |= {"split", "split_with_sizes", "unbind", "index", "index_select", "flip", "unfold"}
_KEEP_IDS = {"clone", "detach", "alias", "_to_copy", "round", "floor", "ceil", "trunc", "abs", "remainder", "fmod"}
_KEEP_IDS |= {"clamp", "clamp_min", "clamp_max", "add", "sub", "nan_to_num"}
_RANGES = (0, 3), (1, 3), (0, 2)


def raw_channels(module: nn.Module, shape: Shape) -> NDArray[np.bool_]:
    """The channels that must not be normalised, because the module scales them itself or takes them as ids."""
    if getattr(module, SCALES_ITSELF, False):
        return np.ones(shape[0], dtype=bool)
    with plain_torch():
        return id_channels(private_copy(module).eval(), shape).numpy()


def id_channels(module: nn.Module, shape: Shape) -> torch.Tensor:
    """A flag for each index along a sample's first axis. Values that are scaled before they are cut are no ids."""
    x = torch.ones(2, *shape)
    with suppress(Exception), torch.no_grad(), (follower := _Follower(x)):  # the compiler names any fault later
        module(x)
    return follower.found


def usable_ids(module: nn.Module, shape: Shape) -> tuple[int, int]:
    """The bounds of a few ids that every table of the module has, for random samples."""
    for low, high in _RANGES:
        with suppress(Exception), torch.no_grad():
            for value in (low, high - 1):
                module(torch.full((2, *shape), float(value)))
            return low, high
    return 1, 2


class _Follower(EagerMode):
    """Keeps, for each tensor that is only the input rearranged, the channel that each of its numbers came from."""

    def __init__(self, x: torch.Tensor) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.found = torch.zeros(x.shape[1], dtype=torch.bool)
        channels = torch.arange(x.shape[1]).view(-1, *[1] * (x.ndim - 2)).expand_as(x).contiguous()
        self._origins = {id(x): (x, channels)}

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result, name = func(*args, **(kwargs or {})), func.overloadpacket.__name__
        if not args or id(args[0]) not in self._origins:
            return result
        origin = self._origins[id(args[0])][1]
        if name == "_to_copy" and not result.is_floating_point() and result.dtype != torch.bool:
            self.found[origin.flatten()] = True
        elif name in _MOVES:
            moved = func(origin.contiguous(), *args[1:], **(kwargs or {}))
            pairs = zip(leaves(torch.Tensor, result), leaves(torch.Tensor, moved), strict=True)
            self._origins |= {id(tensor): (tensor, channels) for tensor, channels in pairs}
        elif name.rstrip("_") in _KEEP_IDS and result.shape == origin.shape:
            self._origins[id(result)] = result, origin
        return result
