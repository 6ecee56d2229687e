"""Which of an ONNX file's tensors are weights. The file does not say, so their use decides."""

from collections import defaultdict

import onnx
from onnx import numpy_helper

# The inputs of each operator that hold what a layer learns.
_LEARNT: dict[str, tuple[int, ...]] = {"MatMul": (0, 1), "PRelu": (1,), "Gather": (0,)}
_LEARNT |= dict.fromkeys(("Conv", "ConvTranspose", "Gemm", "LayerNormalization", "GroupNormalization"), (1, 2))
_LEARNT |= {"InstanceNormalization": (1, 2), "BatchNormalization": (1, 2, 3, 4)}
_ON_THE_WAY = {"Identity", "Transpose", "Reshape", "Unsqueeze", "Squeeze", "Cast"}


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
    readers = defaultdict(list)
    for node in graph.node:
        for place, name in enumerate(node.input):
            readers[name].append((node, place))

    def made_by(name: str) -> str:
        return makers[name].op_type if name in makers else ""

    def is_learnt(name: str, several: bool) -> bool:
        for node, place in readers[name]:
            op = node.op_type
            if op == "InstanceNormalization" and made_by(node.input[0]) == "Reshape":
                continue  # torch writes GroupNorm so, with ones and zeros here and the weights in a Mul and an Add
            if place in _LEARNT.get(op, ()):
                return True
            if op in ("Add", "Mul") and (several or (op == "Add" and made_by(node.input[1 - place]) == "MatMul")):
                return True
            if op in _ON_THE_WAY and place == 0 and is_learnt(node.output[0], several):
                return True
        return False

    floats = filter(_is_float, graph.initializer)
    return {each.name for each in floats if each.dims and is_learnt(each.name, max(each.dims) > 1)}


def _is_float(tensor: onnx.TensorProto) -> bool:
    return tensor.data_type == onnx.TensorProto.FLOAT


def _is_uniform(tensor: onnx.TensorProto) -> bool:
    values = numpy_helper.to_array(tensor)
    return bool(values.size and (values == values.flat[0]).all())
