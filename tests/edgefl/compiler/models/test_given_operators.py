"""Each graph gives what ONNX Runtime gives, and its program takes the step that autograd takes."""

import numpy as np
import onnx
import pytest
from onnx import helper

from edgefl.compiler import compile_model, read_values
from edgefl.compiler.models import build_model
from edgefl_broker.errors import EdgeflError
from edgefl_broker.protocol.training import TrainingConfig
from edgefl_device.engines import OnnxEngine
from tests.support.graphs import Graph, run_file, run_module
from tests.support.training import CLASSES, assert_same_state, random_samples, torch_training

SHAPE, STEPS, UNITS = (2, 5, 6), (3, 2), 4
NO_REGION = np.zeros(0, np.float32)


def scales(*sizes):
    return np.float32([1, 1, *sizes])


def assert_trains(graph, last, shape, folder, weights):
    x = random_samples(5, shape).values
    width = run_file(graph.save(folder, last), x)[0][0].size
    path = graph.save(folder, graph.dense(graph("Flatten", last), width, CLASSES))
    module = build_model(path, shape, CLASSES, {}, seed=0)
    np.testing.assert_allclose(run_module(module, x), run_file(path, x)[0], atol=2e-5)
    program = compile_model(module.train(), shape, CLASSES)
    assert program.weight_count == weights + (width + 1) * CLASSES
    data, config = random_samples(5, shape), TrainingConfig(batch_size=5, learning_rate=0.5)
    trained = OnnxEngine(program).train(read_values(program, module, 0, 1), data, config)
    assert_same_state(program, module, trained.values, torch_training(module, data, config)[0], 1e-4)
    return program


SPATIAL = {
    "average, same": (19, "AveragePool", [], {"kernel_shape": [2, 3], "strides": [2, 2], "auto_pad": "SAME_UPPER"}),
    "pad with axes": (19, "Pad", [np.array([1, 2]), np.float32(0.5), np.array([-2])], {}),
    "reflected channels": (19, "Pad", [np.array([1, 2, 0, 1]), "", np.array([1, 3])], {"mode": "reflect"}),
    "resize": (13, "Resize", ["", scales(2, 1.5)], {"mode": "linear", "coordinate_transformation_mode": "asymmetric"}),
    "softmax 11": (11, "Softmax", [], {}),
}


@pytest.mark.parametrize("case", SPATIAL)
def test_operator_behind_a_convolution_trains(tmp_path, case):
    opset, op, inputs, attributes = SPATIAL[case]
    graph = Graph(*SHAPE, opset=opset)
    last = graph(op, graph("Conv", "x", graph.weight(2, 2, 1, 1)), *inputs, **attributes)
    assert_trains(graph, last, SHAPE, tmp_path, weights=4)


def test_transposed_convolution_with_auto_pad_trains(tmp_path):
    graph = Graph(*SHAPE)
    last = graph("ConvTranspose", "x", graph.weight(2, 1, 3, 3), graph.weight(1), strides=[2, 2], auto_pad="SAME_UPPER")
    assert_trains(graph, last, SHAPE, tmp_path, weights=19)


def variants():
    for mode in ("SAME_UPPER", "SAME_LOWER"):
        for counted in (0, 1):
            yield 19, "AveragePool", [], {"kernel_shape": [4, 2], "auto_pad": mode, "count_include_pad": counted}
        for extra in ({}, {"dilations": [2, 1]}):
            yield 19, "ConvTranspose", [(2, 3, 3, 4)], {"strides": [2, 3], "auto_pad": mode, **extra}
    yield 19, "AveragePool", [], {"kernel_shape": [3, 3], "pads": [2, 2, 2, 2]}
    yield 19, "ConvTranspose", [(2, 3, 3, 3)], {"strides": [2, 2], "output_shape": [10, 12]}
    yield 19, "ConvTranspose", [(2, 3, 3, 3)], {"strides": [2, 2], "pads": [1, 0, 1, 2], "output_padding": [1, 0]}
    for mode in ("edge", "reflect", "wrap"):
        yield 19, "Pad", [np.array([0, 0, 2, 1, 0, 1, 0, 3])], {"mode": mode}
    for places in ("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric", "half_pixel_symmetric"):
        common = {"coordinate_transformation_mode": places}
        yield 19, "Resize", ["", scales(1.7, 0.5)], {"mode": "linear", **common}
        for rounding in ("floor", "ceil", "round_prefer_floor", "round_prefer_ceil"):
            yield 19, "Resize", ["", scales(2, 1.5)], {"nearest_mode": rounding, **common}
    yield 19, "Resize", ["", "", np.array([9])], {"mode": "linear", "axes": [3]}
    yield 11, "Resize", [NO_REGION, scales(2, 2)], {"coordinate_transformation_mode": "tf_half_pixel_for_nn"}
    yield 10, "Resize", [scales(2, 3)], {"mode": "linear"}
    yield 9, "Upsample", [scales(2, 3)], {}
    yield 11, "LogSoftmax", [], {"axis": 2}
    yield 13, "Tile", [np.array([1, 1, 2, 1])], {}
    yield 13, "Gather", [np.array([[0, -1], [2, 2]])], {"axis": 2}


@pytest.mark.parametrize(("opset", "op", "inputs", "attributes"), list(variants()))
def test_attributes_mean_what_they_do_to_onnx_runtime(tmp_path, opset, op, inputs, attributes):
    graph, x = Graph(*SHAPE, opset=opset), random_samples(3, SHAPE).values
    inputs = [graph.weight(*each) if isinstance(each, tuple) else each for each in inputs]
    path = graph.save(tmp_path, graph("Neg", graph(op, "x", *inputs, **attributes)))
    np.testing.assert_allclose(run_module(build_model(path, SHAPE, 0, {}, seed=0), x), run_file(path, x)[0], atol=1e-5)


@pytest.mark.parametrize(
    ("op", "attributes", "native"),
    [
        ("LSTM", {"direction": "bidirectional"}, True),
        ("GRU", {"linear_before_reset": 1}, True),
        ("GRU", {"direction": "reverse", "activations": ["HardSigmoid", "Relu"]}, False),
        ("LSTM", {"clip": 0.7, "peepholes": True}, False),
    ],
)
def test_recurrent_layer_trains(tmp_path, op, attributes, native):
    graph, gates, attributes = Graph(*STEPS), UNITS * (3 + (op == "LSTM")), dict(attributes)
    ways = 1 + (attributes.get("direction") == "bidirectional")
    weights = [graph.weight(ways, gates, STEPS[1]), graph.weight(ways, gates, UNITS), graph.weight(ways, 2 * gates)]
    peepholes = [graph.weight(ways, 3 * UNITS)] * attributes.pop("peepholes", False)
    rest = ["", "", "", *peepholes] if peepholes else []
    steps = graph("Transpose", "x", perm=[1, 0, 2])
    _, last = graph(op, steps, *weights, *rest, outputs=2, hidden_size=UNITS, **attributes)
    count = sum(each.size for each in weights + peepholes)
    program = assert_trains(graph, graph("Transpose", last, perm=[1, 0, 2]), STEPS, tmp_path, count)
    assert (b"uncovered" not in program.layers) == native


def looped(steps):
    """A SimpleRNN as Keras writes it."""
    graph = Graph(*STEPS, producer="tf2onnx")
    series = graph("Transpose", "x", perm=[1, 0, 2])
    batch = graph("Slice", graph("Shape", "x"), np.array([0]), np.array([1]))
    zeros = graph("Expand", np.float32(0), graph("Concat", batch, np.array([UNITS]), axis=0))
    outer = graph.store(graph.weight(STEPS[1], UNITS))
    nodes = [
        helper.make_node("Gather", [series, "step"], ["now"]),
        helper.make_node("MatMul", ["now", outer], ["new"]),
        helper.make_node("MatMul", ["state", "kernel"], ["held"]),
        helper.make_node("Add", ["new", "held"], ["both"]),
        helper.make_node("Tanh", ["both"], ["next"]),
        *(helper.make_node("Identity", [name], [f"{name}_out"]) for name in ("going", "kernel", "next")),
    ]
    kinds = {"step": onnx.TensorProto.INT64, "going": onnx.TensorProto.BOOL, "going_out": onnx.TensorProto.BOOL}
    inputs, outputs = (
        [helper.make_tensor_value_info(name, kinds.get(name, 1), [] if name in kinds else None) for name in names]
        for names in (("step", "going", "state", "kernel"), ("going_out", "next", "kernel_out", "next_out"))
    )
    body = helper.make_graph(nodes, "body", inputs, outputs)
    *_, states = graph("Loop", steps(graph), np.array(True), zeros, graph.weight(UNITS, UNITS), outputs=3, body=body)
    return graph, graph("Transpose", states, perm=[1, 0, 2])


def test_loop_over_time_trains(tmp_path):
    assert_trains(*looped(lambda _: np.int64(STEPS[0])), STEPS, tmp_path, weights=(STEPS[1] + UNITS) * UNITS)


def test_loop_of_unknown_length_is_refused(tmp_path):
    graph, last = looped(lambda graph: graph("Gather", graph("Shape", "x"), np.int64(1)))
    with pytest.raises(EdgeflError, match="Loop without a fixed number of steps"):
        build_model(graph.save(tmp_path, last), STEPS, CLASSES, {}, seed=0)
