"""Which of an ONNX file's tensors are weights. The file does not say, so their use decides."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import numpy_helper

from edgefl.compiler.models.given.graphs import constants, readers

# The inputs of each operator that hold what a layer learns.
_LEARNT: dict[str, tuple[int, ...]] = {"MatMul": (0, 1), "PRelu": (1,), "Gather": (0,)}
_LEARNT |= dict.fromkeys(("Conv", "ConvTranspose", "Gemm", "LayerNormalization", "GroupNormalization"), (1, 2))
_LEARNT |= {"InstanceNormalization": (1, 2), "BatchNormalization": (1, 2, 3, 4)}
_LEARNT |= {"RNN": (1, 2, 3), "GRU": (1, 2, 3), "LSTM": (1, 2, 3, 7)}
_RECURRENT = ("RNN", "GRU", "LSTM")
ARRANGING = {"Identity", "Transpose", "Reshape", "Unsqueeze", "Squeeze", "Cast", "Flatten"}
_ON_THE_WAY = ARRANGING | {"Slice", "Split"}


@dataclass(frozen=True)
class Scale:
    """What a file does to its input with constants alone, before any layer: `slope` × x + `offset`."""

    slope: NDArray[Any]
    offset: NDArray[Any]
    tensors: frozenset[str]

    def takes_raw(self, shape: Sequence[int]) -> bool:
        """Whether it was made for readings in their own units, which normalised ones are far from."""
        if len(shape) == 3:  # a picture's own are bytes; a gentler scale is for values from 0 to 1
            return bool(np.abs(self.slope).max() < 0.1)
        return bool(np.abs(self.offset).max() > 1 or not 0.5 < np.abs(self.slope).min() <= np.abs(self.slope).max() < 2)


def leading_scale(model: onnx.ModelProto, name: str) -> Scale:
    """Only torch has layers that learn a factor or an offset there, and it writes no scaling as Mul or Add."""
    arrays, uses = constants(model.graph), readers(model.graph)
    slope, offset, tensors = np.ones(1), np.zeros(1), set()
    ops = ("Sub", "Div") if model.producer_name == "pytorch" else ("Sub", "Div", "Mul", "Add")
    while len(after := [node for node in uses[name] if node.op_type != "Shape"]) == 1:
        node = after[0]
        if node.op_type in ops and (other := node.input[node.input[0] == name]) in arrays:
            number = arrays[other].ravel().astype(float)
            if len({number.size, slope.size, offset.size} - {1}) > 1:
                break
            factor = {"Mul": number, "Div": 1 / np.where(number, number, 1)}.get(node.op_type, 1)
            slope, offset = slope * factor, offset * factor + {"Add": number, "Sub": -number}.get(node.op_type, 0)
            tensors.add(other)
        elif node.op_type not in ARRANGING:
            break
        name = node.output[0]
    return Scale(slope, offset, frozenset(tensors))


def separate_copies(graph: onnx.GraphProto) -> None:
    """Exporters store equal tensors once, such as every norm's ones. Each use gets its own again, or they would tie."""
    tensors = {tensor.name: tensor for tensor in graph.initializer}

    def copy(source: str, name: str) -> None:
        tensors[name] = graph.initializer.add()
        tensors[name].CopyFrom(tensors[source])
        tensors[name].name = name

    for node in [node for node in graph.node if node.op_type == "Identity" and node.input[0] in tensors]:
        copy(node.input[0], node.output[0])
        graph.node.remove(node)
    uniform = {name for name, tensor in tensors.items() if _is_float(tensor) and _is_uniform(tensor)}
    uses: dict[str, int] = defaultdict(int)
    for node in graph.node:
        for place, name in enumerate(node.input):
            uses[name] += 1
            if name in uniform and uses[name] > 1:
                node.input[place] = f"{name}_{uses[name]}"
                copy(name, node.input[place])


def learnt_tensors(graph: onnx.GraphProto) -> set[str]:
    makers = {name: node for node in graph.node for name in node.output}
    uses = readers(graph)

    def made_by(name: str) -> str:
        return makers[name].op_type if name in makers else ""

    def is_learnt(name: str, several: bool) -> bool:
        for node in uses[name]:
            op, place = node.op_type, list(node.input).index(name)
            if op == "InstanceNormalization" and made_by(node.input[0]) == "Reshape":
                continue  # torch writes GroupNorm so, with ones and zeros here and the weights in a Mul and an Add
            if place in _LEARNT.get(op, ()):
                return True
            if op in ("Add", "Mul") and (several or (op == "Add" and made_by(node.input[1 - place]) == "MatMul")):
                return True
            passes = (op == "Concat" and _only_for_recurrent(node, uses)) or (op in _ON_THE_WAY and place == 0)
            if passes and any(is_learnt(output, several) for output in node.output):
                return True
        return False

    floats = filter(_is_float, graph.initializer)
    return {each.name for each in floats if each.dims and is_learnt(each.name, max(each.dims) > 1)}


def _only_for_recurrent(node: onnx.NodeProto, uses: dict[str, list[onnx.NodeProto]]) -> bool:
    """torch rearranges a recurrent layer's gates in the graph."""
    after = uses[node.output[0]]
    return bool(after) and all(
        _only_for_recurrent(each, uses) if each.op_type in (*ARRANGING, "Concat") else each.op_type in _RECURRENT
        for each in after
    )


def _is_float(tensor: onnx.TensorProto) -> bool:
    return tensor.data_type in (onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE)


def _is_uniform(tensor: onnx.TensorProto) -> bool:
    values = numpy_helper.to_array(tensor)
    return bool(values.size and (values == values.flat[0]).all())
