"""For each function of torch that the engine covers, the layers that it comes to.

Each takes the function's own arguments, with ids in place of the model's values, and returns the result's ids.
"""

from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor

from edgefl.compiler.native.sketch import Sketch
from edgefl_device.engines.native.layer_list import UncoveredError
from edgefl_device.engines.native.layers import Pair

Function = Callable[..., Any]

FUNCTIONS: dict[str, Function] = {}


def covers(*names: str) -> Callable[[Function], Function]:
    """An in-place form, whose name ends in an underscore, is covered too."""

    def register(function: Function) -> Function:
        FUNCTIONS.update(dict.fromkeys(names, function))
        return function

    return register


def only_if(condition: object, what: str) -> None:
    if not condition:
        raise UncoveredError(what)


def pair(value: int | Sequence[int], ids: Tensor, neutral: int) -> Pair:
    """For rows and columns. A one-dimensional layer has only columns."""
    values = [value] if isinstance(value, int) else list(value)
    return (values[0], values[-1]) if ids.ndim == 4 else (neutral, values[0])


def is_ids(sketch: Sketch, value: object) -> bool:
    return isinstance(value, Tensor) and not value.is_floating_point() and id(value) not in sketch.names
