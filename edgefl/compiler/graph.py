"""An ONNX graph under construction. It knows each value's shape, merges repeated nodes and drops unused ones."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from edgefl_device.program import onnx_messages as messages

OPSET, IR_VERSION = 18, 8

# Stands for the batch size in shapes. It is a prime beyond any real size, so ordinary arithmetic on shapes
# keeps track of it: a size depends on the batch exactly when this divides it.
BATCH = 2**31 - 1

Shape = tuple[int, ...]


class UnsupportedError(Exception):
    """What a layer does that no graph can, worded to follow the layer's name."""


def batched(size: int) -> bool:
    return size != 0 and size % BATCH == 0


@dataclass(frozen=True, eq=False)
class Value:
    name: str
    shape: Shape
    dtype: np.dtype[Any]


@dataclass(frozen=True)
class _Node:
    op: str
    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]
    attributes: Mapping[str, Any]
    layer: str = ""


class Graph:
    """All inputs and outputs are float32, and the first input has the batch as its first axis."""

    def __init__(self) -> None:
        self.layer = ""  # names the nodes that are added next
        self._inputs: list[Value] = []
        self._nodes: dict[object, _Node] = {}
        self._constants: dict[object, tuple[Value, NDArray[Any]]] = {}

    def input(self, name: str, shape: Sequence[int]) -> Value:
        self._inputs.append(Value(name, tuple(shape), np.dtype(np.float32)))
        return self._inputs[-1]

    def constant(self, values: ArrayLike, dtype: DTypeLike = np.int64) -> Value:
        array = np.asarray(values, dtype)
        key = array.shape, array.dtype, array.tobytes()
        return self._constants.setdefault(key, (Value("", array.shape, array.dtype), array))[0]

    def add(
        self, op: str, *inputs: Value, shape: Sequence[int], dtype: DTypeLike | None = None, **attributes: Any
    ) -> Value:
        """A node with one output, by default of its first input's type."""
        return self.add_many(op, *inputs, outputs=[(shape, dtype or inputs[0].dtype)], **attributes)[0]

    def add_many(
        self, op: str, *inputs: Value, outputs: Sequence[tuple[Sequence[int], DTypeLike]], **attributes: Any
    ) -> tuple[Value, ...]:
        key = op, inputs, len(outputs), repr(attributes)
        if key not in self._nodes:
            values = tuple(Value("", tuple(shape), np.dtype(dtype)) for shape, dtype in outputs)
            self._nodes[key] = _Node(op, inputs, values, attributes, self.layer)
        return self._nodes[key].outputs

    def reshape(self, value: Value, shape: Sequence[int]) -> Value:
        if value.shape == tuple(shape):
            return value
        if sum(map(batched, shape)) == 1:
            return self.add("Reshape", value, self.constant([-1 if batched(n) else n for n in shape]), shape=shape)
        return self.add("Reshape", value, self.sizes(shape), shape=shape)

    def sizes(self, sizes: Sequence[int]) -> Value:
        """These sizes as an int64 vector, worked out at run time where they depend on the batch."""
        fixed = self.constant([0 if batched(size) else size for size in sizes])
        if not any(map(batched, sizes)):
            return fixed
        batch = self.add("Shape", self._inputs[0], shape=[1], dtype=np.int64, end=1)
        multiples = self.constant([size // BATCH if batched(size) else 0 for size in sizes])
        return self.add("Add", self.add("Mul", batch, multiples, shape=fixed.shape), fixed, shape=fixed.shape)

    def serialize(self, outputs: Mapping[str, Value]) -> bytes:
        names = {value: value.name for value in self._inputs}
        constants = dict(self._constants.values())
        nodes = self._needed(outputs)
        for name, value in outputs.items():
            if value in names or value in constants:
                nodes.append(_Node("Identity", (value,), (value := Value("", value.shape, value.dtype),), {}))
            names[value] = name

        def named(values: Sequence[Value]) -> list[str]:
            return [names.setdefault(value, np.base_repr(len(names), 36)) for value in values]

        def made(number: int, node: _Node) -> Any:
            name = node.layer and f"{node.layer}:{number}"
            return messages.node(node.op, named(node.inputs), named(node.outputs), name, **node.attributes)

        graph = {
            "node": [made(number, node) for number, node in enumerate(nodes)],
            "name": "edgefl",
            "input": [_declare(value.name, value.shape) for value in self._inputs],
            "output": [_declare(name, value.shape) for name, value in outputs.items()],
            "initializer": [messages.tensor(array, names[own]) for own, array in constants.items() if own in names],
        }
        model = messages.model(graph=graph, ir_version=IR_VERSION, opset_import=[{"domain": "", "version": OPSET}])
        return bytes(model.SerializeToString())

    def sample_bytes(self, outputs: Mapping[str, Value]) -> int:
        """The most bytes for each sample that are alive at once while the nodes run in order."""
        alive: set[Value] = set()
        aliased: dict[Value, Value] = {}
        nodes = self._needed(outputs)
        for node in nodes:
            if node.op == "Reshape":
                aliased[node.outputs[0]] = aliased.get(node.inputs[0], node.inputs[0])
        held = peak = 0
        for node in reversed(nodes):
            for value in {aliased.get(value, value) for value in (*node.inputs, *node.outputs)} - alive:
                alive.add(value)
                held += _sample_bytes(value)
            peak = max(peak, held)
            held -= sum(_sample_bytes(value) for value in node.outputs if value not in aliased)
        return max(peak, 1)

    def _needed(self, outputs: Mapping[str, Value]) -> list[_Node]:
        wanted, nodes = set(outputs.values()), []
        for node in reversed(self._nodes.values()):
            if not wanted.isdisjoint(node.outputs):
                wanted.update(node.inputs)
                nodes.append(node)
        return nodes[::-1]


def _sample_bytes(value: Value) -> int:
    size = math.prod(value.shape)
    return size // BATCH * value.dtype.itemsize if batched(size) else 0


def _declare(name: str, shape: Shape) -> Any:
    return messages.declared(name, ["batch" if size == BATCH else size for size in shape])
