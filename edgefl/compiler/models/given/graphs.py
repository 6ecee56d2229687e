"""Small edits of an ONNX graph."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike, NDArray
from onnx import helper, numpy_helper


def attributes(node: onnx.NodeProto) -> dict[str, Any]:
    def text(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(text, value))
        return value.decode() if isinstance(value, bytes) else value

    return {each.name: text(helper.get_attribute_value(each)) for each in node.attribute}


def layer_name(node: onnx.NodeProto) -> str:
    return re.sub(r"\W+", "_", node.name).strip("_") or node.op_type


def constants(graph: onnx.GraphProto) -> dict[str, NDArray[Any]]:
    return {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}


def store(graph: onnx.GraphProto, name: str, array: ArrayLike) -> str:
    graph.initializer.append(numpy_helper.from_array(np.asarray(array), name))
    return name


def readers(graph: onnx.GraphProto) -> dict[str, list[onnx.NodeProto]]:
    found = defaultdict(list)
    for node in graph.node:
        for name in node.input:
            found[name].append(node)
    return found


def set_nodes(graph: onnx.GraphProto, nodes: Iterable[onnx.NodeProto]) -> None:
    """Without what no output needs."""
    wanted, kept = {output.name for output in graph.output}, []
    for node in reversed(list(nodes)):
        if not wanted.isdisjoint(node.output):
            kept.append(onnx.NodeProto.FromString(node.SerializeToString()))
            wanted.update(filter(None, node.input))
            wanted.update(name for each in node.attribute for inner in each.g.node for name in inner.input)
    del graph.node[:]
    graph.node.extend(reversed(kept))


def set_outputs(graph: onnx.GraphProto, names: Sequence[str]) -> None:
    del graph.output[:]
    graph.output.extend(map(helper.make_empty_tensor_value_info, names))
    set_nodes(graph, graph.node)
