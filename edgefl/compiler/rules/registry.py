"""A rule takes what an ATen operator takes, with Tensors for torch's tensors, and gives what it gives."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from edgefl.compiler.graph import Graph, Shape


@dataclass(frozen=True)
class Result:
    """Every rule's first argument: the shape and type of the operator's first result, and the graph to build it in."""

    graph: Graph
    shape: Shape
    dtype: np.dtype[Any]


Rule = Callable[..., Any]
R = TypeVar("R", bound=Rule)

RULES: dict[str, Rule] = {}
CPU_RULES: dict[str, Rule] = {}  # replacements that are faster on ONNX Runtime's CPU provider, for more memory


def rule(*operators: str, table: dict[str, Rule] = RULES) -> Callable[[R], R]:
    def register(function: R) -> R:
        table.update(dict.fromkeys(operators, function))
        return function

    return register
