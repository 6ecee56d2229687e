"""Brings what exporters write into the plainer forms that train well."""

import re

import numpy as np
import onnx
from onnx import helper

from edgefl.compiler.models.given.graphs import attributes, constants, layer_name, readers, set_nodes, store
from edgefl_broker.errors import EdgeflError

_MOST_STEPS = 2000


def drop_last_softmax(graph: onnx.GraphProto) -> None:
    """The loss has its own."""
    makers = {name: node for node in graph.node for name in node.output}
    for output in graph.output:
        node = makers.get(output.name)
        while node is not None and node.op_type == "Identity":
            node = makers.get(node.input[0])
        if node is not None and node.op_type == "Softmax":
            node.op_type = "Identity"
            del node.attribute[:]


def join_dense_layers(graph: onnx.GraphProto) -> dict[str, str]:
    """A MatMul and the Add of its bias become one Gemm, which engines and strategies know as a dense layer.

    Returns each tensor's name by the one that it has in a run of version 0.1, which kept the two apart.
    """
    arrays, uses, outputs = constants(graph), readers(graph), {output.name for output in graph.output}
    former, names = dict[str, str](), set[str]()

    def own(name: str) -> bool:
        return name in arrays and arrays[name].dtype.kind == "f" and len(uses[name]) == 1

    for node in graph.node:
        if node.op_type != "MatMul" or not own(node.input[1]) or (weight := arrays[node.input[1]]).ndim != 2:
            continue
        if len(after := uses[node.output[0]]) != 1 or after[0].op_type != "Add" or node.output[0] in outputs:
            continue
        add, width = after[0], weight.shape[1]
        bias = add.input[add.input[0] == node.output[0]]
        if not own(bias) or arrays[bias].shape not in ((width,), (1, width)):
            continue
        name = re.sub(r"^MatMul", "dense", re.sub(r"_MatMul$", "", layer_name(node)))
        name = f"{name}_{len(names)}" if name in names else name
        names.add(name)
        former |= {f"{layer_name(node)}.weight": f"{name}.weight", f"{layer_name(add)}.bias": f"{name}.bias"}
        tensors = store(graph, f"{name}.weight", weight.T), store(graph, f"{name}.bias", arrays[bias].ravel())
        add.CopyFrom(helper.make_node("Gemm", [node.input[0], *tensors], list(add.output), name, transB=1))
    set_nodes(graph, graph.node)
    return former


def unroll_loops(graph: onnx.GraphProto) -> None:
    """Keras writes a GRU or a SimpleRNN as a Loop over the steps in time."""
    if any(node.op_type == "Loop" for node in graph.node):
        nodes = [new for node in graph.node for new in (_unrolled(graph, node) if node.op_type == "Loop" else [node])]
        set_nodes(graph, nodes)


def _unrolled(graph: onnx.GraphProto, loop: onnx.NodeProto) -> list[onnx.NodeProto]:
    """Its condition is taken to hold throughout, which the comparison with ONNX Runtime confirms."""
    body, arrays, name = attributes(loop)["body"], constants(graph), layer_name(loop)
    if loop.input[0] not in arrays or not 0 < (steps := arrays[loop.input[0]].item()) <= _MOST_STEPS:
        raise EdgeflError(
            f'node "{loop.name}" is a Loop without a fixed number of steps, up to {_MOST_STEPS:,}. Export the model '
            "for windows of one length"
        )
    graph.initializer.extend(body.initializer)
    # Every step reads a weight through one node, which then holds it once.
    shared = {each: f"{name}/{each}" for each in [*loop.input[2:], *(n for node in body.node for n in node.input)]}
    floats = {each for each, array in (arrays | constants(body)).items() if array.dtype.kind == "f" and array.ndim}
    shared = {each: new for each, new in shared.items() if each in floats}
    nodes = [helper.make_node("Identity", [each], [new], new) for each, new in shared.items()]
    carried, scans = [shared.get(each, each) for each in loop.input[1:]], []
    for step in range(steps):
        given = [store(graph, f"{name}/{step}", np.int64(step)), *carried]
        scope = shared | {each.name: outer for each, outer in zip(body.input, given, strict=True)}
        scope |= {each: f"{name}/{step}/{each}" for node in body.node for each in node.output if each}
        for node in body.node:
            nodes.append(copy := onnx.NodeProto.FromString(node.SerializeToString()))
            copy.name = f"{node.name}_{step}"
            for names in (copy.input, copy.output):
                names[:] = [scope.get(each, each) for each in names]
        results = [scope.get(each.name, each.name) for each in body.output]
        carried = results[: len(carried)]
        scans.append(results[len(carried) :])
    finals = loop.output[: len(carried) - 1]
    nodes += [helper.make_node("Identity", [last], [final]) for last, final in zip(carried[1:], finals, strict=True)]
    stacked = zip(loop.output[len(finals) :], zip(*scans, strict=True), strict=True)
    return nodes + [helper.make_node("Stack", each, [whole]) for whole, each in stacked]
