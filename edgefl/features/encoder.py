"""A compiled model's features, the input of its last Linear layer, as one frozen block."""

import numpy as np

from edgefl.compiler.graph import BATCH
from edgefl.features.builder import Builder
from edgefl_device.program import Program, Values, onnx_messages


def add_encoder(builder: Builder, program: Program, values: Values) -> str:
    """Returns the name of the layer that the new head replaces."""
    graph, source = builder.graph, onnx_messages.parsed(program.graphs["forward"]).graph
    wanted, nodes = {"features"}, []
    for node in reversed(source.node):
        if not wanted.isdisjoint(node.output):
            wanted.update(node.input)
            nodes.append(node)
    known, head = {"x": builder.x}, "solved"
    slots = (*program.weights, *program.buffers, *program.constants)
    for slot, (name, array) in zip(slots, program.inputs(values).items(), strict=True):
        if name in wanted:
            known[name] = builder.given.get(slot.name) or builder.constant(slot.name, array)
        elif slot.shape == (program.outputs, program.feature_width):
            head = slot.name.removesuffix(".weight")
    for tensor in source.initializer:
        array = onnx_messages.array_of(tensor)
        known[tensor.name] = graph.constant(array, array.dtype)
    for node in reversed(nodes):
        attributes = onnx_messages.attributes_of(node)
        shapes = [((BATCH, program.feature_width) if name == "features" else (), np.float32) for name in node.output]
        made = graph.add_many(node.op_type, *(known[name] for name in node.input), outputs=shapes, **attributes)
        known |= dict(zip(node.output, made, strict=True))
    builder.blocks["encoder"] = known["features"]
    return head
