"""A model.onnx on the native engine, with ONNX Runtime as the reference."""

from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
import pytest

from edgefl import EdgeflError
from edgefl.compiler import compile_model, read_values, standalone
from edgefl.compiler.models import build_model
from edgefl.objectives import Anomaly, Forecast, Known, Regression
from edgefl_device.data import from_arrays
from edgefl_device.engines import choose_engine
from edgefl_device.engines.model_file import ModelFile
from tests.support.frozen import frozen

RANDOM = np.random.default_rng(0)


def assert_like_onnx_runtime(file, count=31, **options):
    model, session = ModelFile(file, **options), onnxruntime.InferenceSession(file)
    x = np.float32(RANDOM.normal(size=(count, *model.shape)))
    expected = dict(zip([each.name for each in session.get_outputs()], session.run(None, {"x": x}), strict=True))
    samples = from_arrays(x, np.arange(count) % 2)
    found = {
        "scores": model.scores(samples),
        "cause": model.causes(samples),
        "untaught": model.untaught_scores(samples),
    }
    for name, own in expected.items():
        np.testing.assert_allclose(found[name], own, rtol=2e-3, atol=5e-3)
    np.testing.assert_allclose(model.forward(x[3:4])[0], found["scores"][3:4], rtol=1e-5, atol=1e-6)
    return model


def solved(*arguments, **args):
    program, values = frozen(*arguments, **args)
    return standalone(program, replace(values, weights=np.float32(RANDOM.normal(0, 0.1, values.weights.shape))), {})


@pytest.mark.parametrize(
    ("shape", "objective", "outputs"),
    [
        ((5,), None, 3),
        ((700,), None, 70),
        ((3, 40), None, 3),
        ((1, 2100), None, 3),
        ((60, 50, 3), None, 3),
        ((2, 30), Regression(), 2),
        ((2, 30), Forecast(targets=("b",), horizon=2, channels=(1,)), 2),
        ((4,), Anomaly(), 1),
        ((2, 300), Anomaly(), 1),
    ],
)
def test_the_default_learners_files_run_natively(shape, objective, outputs):
    assert assert_like_onnx_runtime(solved(shape, objective, outputs, features=200), compiles=True, threads=2).is_native


def test_grey_pictures_run_natively_with_all_of_their_filters():
    assert assert_like_onnx_runtime(solved((1, 28, 28), None, 3), compiles=True).is_native


def test_a_reading_whose_square_overflows_is_an_anomaly():
    x = np.zeros((1, 2, 30), np.float32)
    x[0, 1, 4] = 1e30
    assert ModelFile(solved((2, 30), Anomaly(), 1), compiles=True).forward(x)[0].item() > 1


@pytest.fixture(scope="module")
def autoencoder():
    objective, shape = Anomaly(), (3, 8)
    module = build_model("autoencoder", shape, objective.module_outputs(shape, 1), {}, seed=0, kind="anomaly")
    program = compile_model(module, shape, 1, objective=objective)
    return program, standalone(program, read_values(program, module, 0.2, 2, objective.constants(1, Known())), {})


def test_a_network_is_compiled_only_where_that_is_allowed(autoencoder, monkeypatch, tmp_path):
    monkeypatch.setenv("EDGEFL_CACHE", str(tmp_path))
    assert not assert_like_onnx_runtime(autoencoder[1]).is_native
    assert assert_like_onnx_runtime(autoencoder[1], compiles=True).is_native
    assert assert_like_onnx_runtime(autoencoder[1], 700, threads=2).is_native
    assert not ModelFile(autoencoder[1], engine="onnx").is_native


def test_the_code_that_trains_a_model_predicts_with_it_too(autoencoder, monkeypatch, tmp_path):
    monkeypatch.setenv("EDGEFL_CACHE", str(tmp_path))
    choose_engine(autoencoder[0], engine="native")
    assert assert_like_onnx_runtime(autoencoder[1]).is_native


@pytest.mark.parametrize("trained", [False, True])
def test_a_graph_that_was_edited_runs_as_it_now_is(autoencoder, trained):
    model = onnx.load_from_string(autoencoder[1] if trained else solved((3, 40), features=100))
    next(node for node in model.graph.node if node.op_type == "Sub").op_type = "Add"
    assert not assert_like_onnx_runtime(model.SerializeToString(), compiles=True).is_native


def test_layers_that_differ_from_a_files_graph_are_not_used(autoencoder):
    model = onnx.load_from_string(autoencoder[1])
    note = model.metadata_props[0]
    note.value, before = note.value.replace('"clamp"', '"sigmoid"').replace('"tanh"', '"sigmoid"'), note.value
    assert note.value != before and not assert_like_onnx_runtime(model.SerializeToString(), compiles=True).is_native


def test_samples_of_another_shape_are_refused():
    with pytest.raises(EdgeflError, match=r"takes samples of shape \[5\], not \[1\]"):
        ModelFile(solved((5,)), compiles=True).forward(np.zeros((2, 1), np.float32))
