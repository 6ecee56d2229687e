"""Files laid out as Keras and skl2onnx write them."""

from dataclasses import replace

import numpy as np
import pytest
import safetensors.numpy
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression

from edgefl.compiler import compile_model, raw_channels, read_values, state_dict
from edgefl.compiler.models import build_model
from edgefl.compiler.models.given import Context
from edgefl.objectives import Classification
from edgefl_broker.errors import EdgeflError
from edgefl_broker.protocol.training import TrainingConfig
from edgefl_device.data import from_arrays
from edgefl_device.program import Values, lay_out
from tests.support.graphs import Graph, run_file, run_module
from tests.support.training import CLASSES, random_samples, torch_training

WINDOW, XYZ = (3, 8), ("x", "y", "z")
LABELS, NAMES = ["Run", "idle", "worn"], ("idle", "Run", "worn")  # as NumPy sorts them, and as a job does


def build(path, shape, columns=(), layout=None, normalized=True, targets=None, **options):
    context = Context(columns, layout, normalized, targets)
    return build_model(path, shape, CLASSES, {}, seed=0, context=context, **options)


def keras_convolution(folder, *shape, producer="tf2onnx"):
    graph, axes = Graph(*shape, producer=producer), len(shape)
    first = graph("Transpose", "x", perm=[0, axes, *range(1, axes)])
    pooled = graph("GlobalMaxPool", graph("Conv", first, graph.weight(4, shape[-1], *[2] * (axes - 1))))
    return graph.save(folder, graph("Identity", graph("Softmax", graph.dense(graph("Flatten", pooled), 4, CLASSES))))


def flat(folder, outputs=CLASSES):
    graph = Graph(24, producer="tf2onnx")
    return graph.save(folder, graph.dense("x", 24, outputs))


@pytest.mark.parametrize(
    ("taken", "shape"), [((8, 3), WINDOW), ((None, 3), WINDOW), ((3, 3), (3, 3)), ((6, 5, 3), (3, 6, 5))]
)
def test_channels_go_last_for_a_model_that_takes_them_so(tmp_path, taken, shape):
    path, x = keras_convolution(tmp_path, *taken), random_samples(4, shape).values
    scores = run_module(build(path, shape, columns=XYZ * (len(shape) == 2)), x)
    np.testing.assert_allclose(softmax(scores, 1), run_file(path, np.moveaxis(x, 1, -1))[0], atol=1e-6)


@pytest.mark.parametrize(
    ("make", "shape"),
    [(flat, WINDOW), (flat, (3, 2, 4)), (lambda folder: keras_convolution(folder, 3, 3, producer=""), (3, 3))],
)
def test_order_that_the_file_cannot_tell_is_asked_for(tmp_path, make, shape):
    path, x, columns = make(tmp_path), random_samples(4, shape).values, XYZ * (len(shape) == 2)
    with pytest.raises(EdgeflError, match=r'model\.layout = "channels-last" if .* or "channels-first"'):
        build(path, shape, columns=columns)
    for layout, given in (("channels-first", x), ("channels-last", np.moveaxis(x, 1, -1))):
        scores = run_module(build(path, shape, columns=columns, layout=layout), x)
        expected = run_file(path, given.reshape(4, -1) if make is flat else given)[0]
        np.testing.assert_allclose(scores if make is flat else softmax(scores, 1), expected, atol=1e-5)


def test_arrays_without_names_are_flattened_as_they_lie(tmp_path):
    path, x = flat(tmp_path), random_samples(4, (8, 3)).values
    np.testing.assert_allclose(run_module(build(path, (8, 3)), x), run_file(path, x.reshape(4, -1))[0], atol=1e-5)


def test_layout_that_cannot_hold_is_refused(tmp_path):
    with pytest.raises(EdgeflError, match=r"Leave model\.layout out"):
        build(keras_convolution(tmp_path, 8, 3), WINDOW, layout="channels-first")
    with pytest.raises(EdgeflError, match=r"model\.layout is for an ONNX file"):
        build("mlp", WINDOW, layout="channels-last")


def test_autoencoder_gives_back_the_layout_of_the_data(tmp_path):
    path, x = flat(tmp_path, outputs=24), random_samples(4, WINDOW).values
    rebuilt = run_module(build(path, WINDOW, columns=XYZ, layout="channels-last", kind="anomaly"), x)
    expected = run_file(path, x.swapaxes(1, 2).reshape(4, -1))[0].reshape(4, 8, 3).swapaxes(1, 2)
    np.testing.assert_allclose(rebuilt, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("shape", "mean", "factor", "raw"),
    [
        ((3,), [20, 3, 1400], [0.1, 1, 0.01], True),
        ((3,), [0.1, 0, -0.1], [1.1, 0.9, 1], False),
        ((3, 2, 2), 0, 1 / 255, True),
        ((3, 2, 2), 0.45, 4.4, False),
    ],
)
def test_a_files_own_scaling_is_not_trained_or_done_twice(tmp_path, shape, mean, factor, raw):
    graph, width = Graph(*shape, producer="tf2onnx"), int(np.prod(shape))
    scaled = graph("Mul", graph("Sub", "x", np.float32(mean)), np.float32(factor))
    module = build(graph.save(tmp_path, graph.dense(graph("Flatten", scaled), width, 3)), shape)
    assert raw_channels(module, shape).tolist() == [raw] * 3
    assert sum(each.numel() for each in module.parameters() if each.requires_grad) == (width + 1) * 3


def test_weights_and_programs_of_runs_that_kept_a_dense_layer_in_two_open(tmp_path):
    path, random = flat(tmp_path), np.random.default_rng(1)
    weight, bias = random.random((24, CLASSES), np.float32), random.random(CLASSES, np.float32)
    stored = {"net_dense_MatMul.weight": weight, "net_dense_BiasAdd.bias": bias}
    safetensors.numpy.save_file(stored, tmp_path / "weights.safetensors")
    module, x = build(path, (24,), weights=tmp_path / "weights.safetensors"), random_samples(4, (24,)).values
    np.testing.assert_allclose(run_module(module, x), x @ weight + bias, atol=1e-5)

    fresh = build(path, (24,))
    program = compile_model(fresh, (24,), CLASSES)
    assert program.head and b"uncovered" not in program.layers
    old = replace(program, weights=lay_out([(name, array.shape) for name, array in stored.items()]), head=None)
    now = read_values(program, fresh, 0, 1)
    state = state_dict(old, fresh, Values(np.concatenate([weight.ravel(), bias]), now.buffers, now.constants))
    np.testing.assert_array_equal(state["net_dense.weight"], weight.T)
    np.testing.assert_array_equal(state["net_dense.bias"], bias)


def scaler(graph, x="x"):
    return graph("Scaler", x, offset=[20.0, 3.0, 1400.0], scale=[0.1, 1.0, 0.01])


def labelled(graph, folder, shares, labels):
    label = graph("ArrayFeatureExtractor", graph.store(np.array(labels), "classes"), graph("ArgMax", shares, axis=1))
    return graph.save(folder, shares, graph("Reshape", label, np.array([-1])))


def mlp(folder, labels):
    graph = Graph(3, producer="skl2onnx")
    hidden = graph("Relu", graph.dense(scaler(graph), 3, 5, "first"))
    if len(labels) > 2:
        return labelled(graph, folder, graph("Softmax", graph.dense(hidden, 5, len(labels))), labels)
    second = graph("Sigmoid", graph.dense(hidden, 5, 1))
    return labelled(graph, folder, graph("Concat", graph("Sub", np.float32(1), second), second, axis=1), labels)


def logistic(folder, labels, inputs=("x",)):
    graph = Graph(3 // len(inputs), producer="skl2onnx", inputs=inputs)
    x = graph("FeatureVectorizer", *inputs, inputdimensions=[1, 1, 1]) if len(inputs) > 1 else "x"
    rows, binary = graph.weight(len(labels), 4), len(labels) == 2
    rows = np.stack([-rows[1], rows[1]]) if binary else rows
    settings = {"coefficients": rows[:, :3].ravel().tolist(), "intercepts": rows[:, 3].tolist()}
    settings |= {"classlabels_strings": labels, "post_transform": "LOGISTIC" if binary else "SOFTMAX"}
    label, shares = graph("LinearClassifier", scaler(graph, x), outputs=2, **settings)
    return graph.save(folder, shares, label, graph("ZipMap", shares, classlabels_strings=labels))


READINGS = np.float32(np.random.default_rng(0).normal([20, 3, 1400], [10, 1, 100], (40, 3)))


@pytest.mark.parametrize("make", [mlp, logistic])
@pytest.mark.parametrize("count", [2, 3])
def test_classifier_gives_its_probabilities_under_the_jobs_order_of_classes(tmp_path, make, count):
    path = make(tmp_path, LABELS[:count])
    module = build(path, (3,), names=NAMES[:count])
    expected = run_file(path, READINGS)[0][:, [LABELS.index(name) for name in NAMES[:count]]]
    np.testing.assert_allclose(softmax(run_module(module, READINGS), 1), expected, atol=1e-5)
    assert raw_channels(module, (3,)).all()
    learnt = {name.partition(".")[0] for name, each in module.named_parameters() if each.requires_grad}
    assert learnt == ({"first", "head"} if make is mlp else {"head"})


def test_scaler_and_scaling_by_device_are_refused_together(tmp_path):
    with pytest.raises(EdgeflError, match=r'Remove data\.normalize = "device"'):
        compile_model(build(logistic(tmp_path, LABELS), (3,)), (3,), 3, objective=Classification(own_scaling=True))


def test_classes_are_matched_by_name(tmp_path):
    path = logistic(tmp_path, LABELS)
    known = run_module(build(path, (3,), names=LABELS), READINGS)
    np.testing.assert_array_equal(run_module(build(path, (3,), names=("worn", "run")), READINGS), known[:, [2, 0]])
    with pytest.raises(EdgeflError, match=r"has the classes Run, idle, worn.* data\.classes"):
        build(path, (3,), names=("idle", "jammed"))
    wider = run_module(build(path, (3,), names=(*LABELS, "jammed")), READINGS)
    np.testing.assert_array_equal(wider.argmax(1), known.argmax(1))
    encoded = mlp(tmp_path, [0, 1, 2])
    scores = run_module(build(encoded, (3,), names=NAMES), READINGS)
    np.testing.assert_array_equal(scores.argmax(1), run_file(encoded, READINGS)[1])


def test_inputs_of_a_data_frame_are_found_by_name(tmp_path):
    path = logistic(tmp_path, LABELS, inputs=("temp_C_", "flow", "rpm"))
    module = build(path, (3,), names=LABELS, columns=("RPM", "temp (C)", "flow"))
    expected = run_file(path, *np.hsplit(READINGS, 3))[0]
    np.testing.assert_allclose(softmax(run_module(module, READINGS[:, [2, 0, 1]]), 1), expected, atol=1e-5)
    with pytest.raises(EdgeflError, match="takes the column flow"):
        build(path, (3,), names=LABELS, columns=("rpm", "temp_C", "level"))


@pytest.mark.parametrize("last", ["Identity", "Abs"])
def test_regressor_gives_its_numbers_in_deviations_of_the_targets(tmp_path, last):
    graph = Graph(3, producer="skl2onnx")
    rows = graph.weight(2, 3).ravel().tolist()
    unit = graph("Normalizer", scaler(graph), norm="L2")
    path = graph.save(
        tmp_path, graph(last, graph("LinearRegressor", unit, coefficients=rows, intercepts=[1.0, 2.0], targets=2))
    )
    targets = np.float32([[5, -3], [2, 0.5]])
    numbers = run_module(build(path, (3,), kind="regression", targets=targets), READINGS) * targets[1] + targets[0]
    np.testing.assert_allclose(numbers, run_file(path, READINGS)[0], atol=1e-5)


def test_linear_model_of_raw_readings_survives_training(tmp_path):
    classes = (READINGS[:, 2] > 1350).astype(int) + (READINGS[:, 2] > 1450)
    fitted, graph = (
        LogisticRegression(solver="newton-cholesky").fit(np.float64(READINGS), classes),
        Graph(3, producer="skl2onnx"),
    )
    numbers = {"coefficients": fitted.coef_.ravel().tolist(), "intercepts": fitted.intercept_.tolist()}
    path = graph.save(tmp_path, *graph("LinearClassifier", "x", outputs=2, classlabels_ints=[0, 1, 2], **numbers)[::-1])
    module, data = build(path, (3,), normalized=False), from_arrays(READINGS, classes)
    np.testing.assert_allclose(run_module(module, READINGS), fitted.decision_function(READINGS), atol=1e-3)
    trained = torch_training(module, data, TrainingConfig(batch_size=8, learning_rate=1e-4))[0]
    assert np.mean(run_module(trained, READINGS).argmax(1) == classes) > 0.9


def test_vote_of_several_classifiers_is_refused(tmp_path):
    graph = Graph(3, producer="skl2onnx")
    votes = [graph("Softmax", graph.dense("x", 3, 3, name)) for name in ("one", "other")]
    with pytest.raises(EdgeflError, match="do not come from one last linear layer"):
        build(labelled(graph, tmp_path, graph("Add", *votes), LABELS), (3,), names=NAMES)
