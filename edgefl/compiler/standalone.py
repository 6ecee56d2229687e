"""model.onnx: a program's forward graph with its values built in."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgefl_device.program import ANOMALY, Program, Values, onnx_messages as messages
from edgefl_device.program.native_note import NATIVE, note_of
from edgefl_device.program.onnx_bytes import initializer_spans


def standalone(
    program: Program, values: Values, metadata: Mapping[str, str], *, prototypes: NDArray[np.float32] | None = None
) -> bytes:
    """A model from raw samples `x` to `scores` and, for a detector, `cause`.

    With prototypes, a score is minus the squared distance to one.
    """
    model = messages.parsed(program.graphs["forward"])
    graph, arrays = model.graph, program.inputs(values)
    cause = [output for output in graph.output if output.name == "cause"]
    if not cause and program.loss == ANOMALY and not program.own_loss:
        cause = _shares_of_the_error(graph, program.shape[0])
    untaught = [output for output in graph.output if output.name == "untaught"]
    del graph.input[1:], graph.output[1:]
    graph.output.extend([*cause, *untaught])
    if prototypes is not None:
        arrays |= _score_by_distance(graph, prototypes)
    wanted = {output.name for output in graph.output}
    for index in reversed(range(len(graph.node))):
        if wanted.isdisjoint(graph.node[index].output):
            del graph.node[index]
        else:
            wanted.update(graph.node[index].input)
    initializers = [*graph.initializer, *(messages.tensor(array, name) for name, array in arrays.items())]
    del graph.initializer[:]
    graph.initializer.extend(tensor for tensor in initializers if tensor.name in wanted)
    model.producer_name = "edgefl"
    note = note_of(program, graph) if prototypes is None else ""
    for key, value in ({NATIVE: note, **metadata} if note else metadata).items():
        model.metadata_props.add(key=key, value=value)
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


def _shares_of_the_error(graph: Any, channels: int) -> list[Any]:
    """An autoencoder's `cause`, from the squares whose mean is its error. Training and firmware have no use for it."""
    makers = {output: node for node in graph.node for output in node.output}
    node = makers["scores"]
    while node.op_type in ("Div", "Reshape", "ReduceMean") and node.input[0] in makers:
        node = makers[node.input[0]]
    if node.op_type != "Mul" or node.input[0] != node.input[1]:
        return []
    integers = {"cause_shape": [0, channels, -1], "cause_axis1": [1], "cause_axis2": [2]}
    graph.initializer.extend(messages.tensor(np.array(each, np.int64), name) for name, each in integers.items())
    graph.initializer.append(messages.tensor(np.array(1e-30, np.float32), "cause_floor"))
    graph.node.extend(
        [
            messages.node("Reshape", [node.output[0], "cause_shape"], ["cause_squares"]),
            messages.node("ReduceSum", ["cause_squares", "cause_axis2"], ["cause_errors"], keepdims=0),
            messages.node("Add", ["cause_errors", "cause_floor"], ["cause_parts"]),
            messages.node("ReduceSum", ["cause_parts", "cause_axis1"], ["cause_total"]),
            messages.node("Div", ["cause_parts", "cause_total"], ["cause"]),
        ]
    )
    return [messages.declared("cause", ["batch", channels])]


def _score_by_distance(graph: Any, prototypes: NDArray[np.float32]) -> dict[str, NDArray[np.float32]]:
    """Rewire `scores`, and return the arrays that the new nodes need."""
    for node in graph.node:
        for names in (node.input, node.output):
            names[:] = ["head_scores" if name == "scores" else name for name in names]
    graph.initializer.extend(messages.tensor(np.array([axis], np.int64), f"axis{axis}") for axis in (1, 2))
    graph.node.extend(
        [
            messages.node("Unsqueeze", ["features", "axis1"], ["rows"]),
            messages.node("Sub", ["rows", "prototypes"], ["misses"]),
            messages.node("ReduceSumSquare", ["misses", "axis2"], ["distances"], keepdims=0),
            messages.node("Sub", ["handicaps", "distances"], ["scores"]),
        ]
    )
    missing = np.isnan(prototypes).any(axis=1)
    return {
        "prototypes": np.nan_to_num(prototypes).astype(np.float32),
        "handicaps": np.where(missing, -1e30, 0).astype(np.float32),
    }
