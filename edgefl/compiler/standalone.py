"""model.onnx: a program's forward graph with its values built in."""

from collections.abc import Mapping

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from edgefl_device.program import Program, Values
from edgefl_device.program.onnx_bytes import initializer_spans


def standalone(
    program: Program, values: Values, metadata: Mapping[str, str], *, prototypes: NDArray[np.float32] | None = None
) -> bytes:
    """A model from raw samples `x` to `scores`. With prototypes, a score is minus the squared distance to one."""
    model = onnx.load_from_string(program.graphs["forward"])
    graph, arrays = model.graph, program.inputs(values)
    del graph.input[1:], graph.output[1:]
    if prototypes is not None:
        arrays |= _score_by_distance(graph, prototypes)
    wanted = {"scores"}
    for index in reversed(range(len(graph.node))):
        if wanted.isdisjoint(graph.node[index].output):
            del graph.node[index]
        else:
            wanted.update(graph.node[index].input)
    initializers = [*graph.initializer, *(numpy_helper.from_array(array, name) for name, array in arrays.items())]
    del graph.initializer[:]
    graph.initializer.extend(tensor for tensor in initializers if tensor.name in wanted)
    model.producer_name = "edgefl"
    helper.set_model_props(model, dict(metadata))
    return bytes(model.SerializeToString())


def standalone_layout(program: Program, onnx_bytes: bytes) -> NDArray[np.uint32]:
    """The byte offset and length in a standalone model of each weight slot, then each buffer; offset 0 if unused.

    Where a device has constants of its own, the given constants follow.
    """
    spans = initializer_spans(onnx_bytes)
    given = program.given_constants if program.own_constants else ()
    rows = [
        (spans.get(f"{prefix}{index}", slice(0, 0)).start, 4 * slot.size)
        for prefix, slots in (("weight", program.weights), ("buffer", program.buffers), ("constant", given))
        for index, slot in enumerate(slots)
    ]
    return np.array(rows, np.uint32)


def _score_by_distance(graph: onnx.GraphProto, prototypes: NDArray[np.float32]) -> dict[str, NDArray[np.float32]]:
    """Rewire `scores`, and return the arrays that the new nodes need."""
    for node in graph.node:
        for names in (node.input, node.output):
            names[:] = ["head_scores" if name == "scores" else name for name in names]
    graph.initializer.extend(numpy_helper.from_array(np.array([axis], np.int64), f"axis{axis}") for axis in (1, 2))
    graph.node.extend(
        [
            helper.make_node("Unsqueeze", ["features", "axis1"], ["rows"]),
            helper.make_node("Sub", ["rows", "prototypes"], ["misses"]),
            helper.make_node("ReduceSumSquare", ["misses", "axis2"], ["distances"], keepdims=0),
            helper.make_node("Sub", ["handicaps", "distances"], ["scores"]),
        ]
    )
    missing = np.isnan(prototypes).any(axis=1)
    return {
        "prototypes": np.nan_to_num(prototypes).astype(np.float32),
        "handicaps": np.where(missing, -1e30, 0).astype(np.float32),
    }
