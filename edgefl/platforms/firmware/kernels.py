"""A C function for each distinct operation, from emx-onnx-cgen.

Given a whole graph it puts every value on the stack and reuses none. So it is given the operations side by side,
unconnected, and the calls and the memory are left to us.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
import onnx
from emx_onnx_cgen import CodegenError, ShapeInferenceError, UnsupportedOpError
from emx_onnx_cgen.compiler import Compiler, CompilerOptions
from onnx import helper, numpy_helper

from edgefl.platforms.firmware.graph import Operation, SampleGraph, Tensor
from edgefl_broker.errors import EdgeflError

_FAILURES = CodegenError, ShapeInferenceError, UnsupportedOpError
_ARGUMENT = re.compile(r"\bk(\d+)_(\d+)\b")


@dataclass(frozen=True)
class Kernels:
    source: str
    calls: Mapping[Operation, str]  # {0}, {1}, … stand for its inputs and then its outputs


def generate_kernels(operations: Sequence[tuple[SampleGraph, Operation]]) -> Kernels:
    model = helper.make_model(helper.make_graph([], "kernels", [], []), ir_version=8)
    model.opset_import[0].version = operations[0][0].opset
    numbers: dict[object, int] = {}
    number_of = {}
    for graph, operation in operations:
        fixed = [_fixed(graph, operation, tensor) for tensor in operation.inputs]
        types = [(tensor.shape, tensor.dtype) for tensor in operation.inputs + operation.outputs]
        key = repr((operation.node.op_type, operation.node.attribute, types, fixed))
        if key not in numbers:
            numbers[key] = len(numbers)
            _add_node(model.graph, f"k{numbers[key]}", operation, fixed)
        number_of[operation] = numbers[key]

    try:
        source = _compiler().compile(model)
    except _FAILURES as error:
        raise EdgeflError(_refusal(model, str(error))) from error
    functions, _, entry = source.partition("\n_Bool model_load(")
    calls = {}
    for line in entry.partition("\nvoid model(")[2].splitlines()[1:]:
        if found := _ARGUMENT.search(line):
            calls[int(found[1])] = _ARGUMENT.sub(r"(void *){\2}", line.strip())
    return Kernels(_private(functions), {operation: calls[number] for operation, number in number_of.items()})


def _refusal(model: onnx.ModelProto, reason: str) -> str:
    """Name the first layer whose operation fails alone."""
    for node in model.graph.node:
        alone = onnx.ModelProto()
        alone.CopyFrom(model)
        del alone.graph.node[:], alone.graph.output[:]
        alone.graph.node.append(node)
        alone.graph.output.extend(value for value in model.graph.output if value.name in node.output)
        try:
            _compiler().compile(alone)
        except _FAILURES as error:
            layer = f'Layer "{node.doc_string}"' if node.doc_string else "The model"
            cause = str(error).partition(" (while ")[0]
            return f"{layer} needs {node.op_type} in a form that cannot be written as C ({cause}). Replace that layer."
    return f"The model cannot be written as C: {reason}"


@cache
def _compiler() -> Compiler:
    """Kept, because loading its templates takes seconds."""
    return Compiler(CompilerOptions(large_temp_threshold_bytes=0, large_weight_threshold=0))


def _fixed(graph: SampleGraph, operation: Operation, tensor: Tensor) -> onnx.TensorProto | None:
    """An input that goes into the function itself: axes, bounds and indices, or a padding's value."""
    if tensor.home in graph.constants and (tensor.dtype == np.int64 or operation.node.op_type == "Pad"):
        return numpy_helper.from_array(graph.constants[tensor.home].reshape(tensor.shape))
    return None


def _add_node(graph: onnx.GraphProto, name: str, operation: Operation, fixed: list[onnx.TensorProto | None]) -> None:
    count = len(operation.inputs)
    tensors = operation.inputs + operation.outputs
    values = [helper.make_value_info(f"{name}_{index}", tensor.type()) for index, tensor in enumerate(tensors)]
    for value, constant in zip(values, fixed, strict=False):
        if constant is None:
            graph.input.append(value)
        else:
            constant.name = value.name
            graph.initializer.append(constant)
    graph.output.extend(values[count:])
    names = [value.name for value in values]
    node = helper.make_node(operation.node.op_type, names[:count], names[count:], doc_string=operation.layer)
    node.attribute.extend(operation.node.attribute)
    graph.node.append(node)


def _private(source: str) -> str:
    """Without comments, which describe the unconnected graph, and with no name that the linker sees."""
    source = re.sub(r"^/\*\n.*?^ \*/\n|^extern const [^\n]*\n", "", source, flags=re.MULTILINE | re.DOTALL)
    return re.sub(r"^const ", "static const ", source, flags=re.MULTILINE).strip() + "\n"
