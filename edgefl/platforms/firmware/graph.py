"""A program's graph for one sample: every shape known, and whatever only renames numbers gone."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from edgefl.platforms.firmware.rewrites import Constants, rewritten
from edgefl_broker.errors import EdgeflError

# With as many values out as in, each of these leaves the values and their order alone.
_RESHAPES = {"Reshape", "Unsqueeze", "Squeeze", "Identity", "Expand", "Cast"}
_REDUCTIONS = {"ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin"}


@dataclass(frozen=True)
class Tensor:
    home: str  # the value whose memory it shares
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def type(self) -> onnx.TypeProto:
        return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(self.dtype), self.shape)


@dataclass(frozen=True, eq=False)
class Operation:
    node: onnx.NodeProto
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]

    @property
    def layer(self) -> str:
        return self.node.name.rpartition(":")[0]

    def attribute(self, name: str, default: Any = None) -> Any:
        return next((helper.get_attribute_value(one) for one in self.node.attribute if one.name == name), default)


@dataclass
class SampleGraph:
    opset: int
    constants: Constants
    inputs: dict[str, Tensor] = field(default_factory=dict)
    outputs: dict[str, Tensor] = field(default_factory=dict)
    operations: list[Operation] = field(default_factory=list)


def for_one_sample(serialized: bytes) -> SampleGraph:
    model = onnx.load_from_string(serialized)
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    graph = SampleGraph(model.opset_import[0].version, constants)
    graph.inputs = {value.name: _tensor(value.name, value.type) for value in model.graph.input}
    tensors = graph.inputs | _tensors_of(constants)
    for original in model.graph.node:
        first, *others = (tensors[name] for name in original.input)
        nodes, added = rewritten(original, first.shape, [constants.get(tensor.home) for tensor in others])
        constants |= added
        tensors |= _tensors_of(added)
        for node in nodes:
            tensors |= _take(graph, node, tuple(tensors[name] for name in node.input))
    graph.outputs = {value.name: tensors[value.name] for value in model.graph.output}
    return graph


def _take(graph: SampleGraph, node: onnx.NodeProto, inputs: tuple[Tensor, ...]) -> dict[str, Tensor]:
    """Add the node as an operation, as constants, or not at all. Returns its outputs."""
    operation = Operation(node, inputs, _outputs(graph, node, inputs))
    first = operation.outputs[0]
    if node.op_type == "Gather" and inputs[1].home not in graph.constants:
        raise EdgeflError(
            f'Layer "{operation.layer}" looks rows up by number, as nn.Embedding does. On a microcontroller a wrong '
            "number would read outside the table. Give the model one-hot columns and an nn.Linear instead."
        )
    if _is_view(operation):
        return {first.home: replace(first, home=inputs[0].home)}
    if first.dtype == np.int64 and (node.op_type == "Shape" or all(one.home in graph.constants for one in inputs)):
        graph.constants |= _evaluated(graph, operation)
    else:
        graph.operations.append(operation)
    return {tensor.home: tensor for tensor in operation.outputs}


def _tensors_of(constants: Constants) -> dict[str, Tensor]:
    return {name: Tensor(name, array.shape, array.dtype) for name, array in constants.items()}


def _tensor(name: str, type_: onnx.TypeProto) -> Tensor:
    shape = tuple(1 if size.dim_param == "batch" else size.dim_value for size in type_.tensor_type.shape.dim)
    return Tensor(name, shape, helper.tensor_dtype_to_np_dtype(type_.tensor_type.elem_type))


def _outputs(graph: SampleGraph, node: onnx.NodeProto, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    named = dict(zip(node.input, inputs, strict=True))
    known = {
        name: numpy_helper.from_array(graph.constants[tensor.home].reshape(tensor.shape))
        for name, tensor in named.items()
        if tensor.home in graph.constants
    }
    schema = onnx.defs.get_schema(node.op_type, graph.opset)
    types = onnx.shape_inference.infer_node_outputs(
        schema, node, {name: one.type() for name, one in named.items()}, known
    )
    return tuple(_tensor(name, types[name]) for name in node.output)


def _is_view(operation: Operation) -> bool:
    source, result, op = operation.inputs[0], operation.outputs[0], operation.node.op_type
    if op == "Transpose":
        moved = [axis for axis in operation.attribute("perm") if source.shape[axis] > 1]
        return moved == sorted(moved)
    return op in _RESHAPES | _REDUCTIONS and (source.size, source.dtype) == (result.size, result.dtype)


def _evaluated(graph: SampleGraph, operation: Operation) -> Constants:
    """Arithmetic on shapes and indices, which a fixed batch lets us do now."""
    node = operation.node
    feeds = {
        name: graph.constants.get(tensor.home, np.zeros(tensor.shape)).reshape(tensor.shape)
        for name, tensor in zip(node.input, operation.inputs, strict=True)
    }
    results = ReferenceEvaluator(node, opsets={"": graph.opset}).run(None, feeds)
    return dict(zip(node.output, map(np.asarray, results), strict=True))
