"""The native engine against ONNX Runtime, which test_onnx.py holds to torch, on every option and objective."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

from edgefl.compiler import compile_model, read_values
from edgefl.objectives import Classification, Known
from edgefl.objectives.anomaly import Anomaly
from edgefl.objectives.forecast import Forecast
from edgefl.objectives.regression import Regression
from edgefl_broker.protocol.training import Optimizer, TrainingConfig
from edgefl_device.data.samples import Answer
from edgefl_device.engines import OnnxEngine
from edgefl_device.engines.native import engine as native_engine
from tests.support.native import native
from tests.support.training import CLASSES, random_samples, with_head

SHAPE = (2, 8, 8)
DATA = random_samples(23, SHAPE)
RECIPE = TrainingConfig(seed=4, epochs=2, batch_size=5, learning_rate=0.05)


def prepared(*layers, **options):
    torch.manual_seed(0)
    module = with_head(SHAPE, *layers)
    program = compile_model(module, SHAPE, CLASSES, **options)
    return program, read_values(program, module, [0.5, -1], [2, 3])


@pytest.fixture(scope="module")
def plain():
    layers = nn.Conv2d(2, 5, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Dropout2d(0.2), nn.Conv2d(5, 4, 2), nn.Tanh()
    return prepared(*layers, nn.Dropout(0.3), prototypes=True)


def assert_same_training(program, values, data, config, threads=1, **options):
    ours = native(program, threads=threads).train(values, data, config, **options)
    theirs = OnnxEngine(program).train(values, data, config, **options)
    np.testing.assert_allclose(ours.values.weights, theirs.values.weights, atol=1e-5)
    np.testing.assert_allclose(ours.values.buffers, theirs.values.buffers, atol=1e-5)
    assert (ours.steps, ours.loss) == (theirs.steps, pytest.approx(theirs.loss, rel=1e-5))
    assert np.abs(ours.values.weights - values.weights).max() > 1e-3


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"momentum": 0.9, "weight_decay": 0.1, "proximal": 0.5, "max_steps": 7},
        {"optimizer": Optimizer.ADAM, "learning_rate": 0.003, "weight_decay": 0.1},
        {"batch_size": 100, "crop": 2, "flip": True},
        {"clip": 0.3, "label_offset": 0.5, "prototype_weight": 2.0},
    ],
)
@pytest.mark.parametrize(("threads", "call_bytes", "micro_batch"), [(1, 1 << 17, None), (1, 1, 2), (3, 8000, None)])
def test_each_option_trains_as_on_onnx_runtime(plain, monkeypatch, settings, threads, call_bytes, micro_batch):
    monkeypatch.setattr(native_engine, "_CALL_BYTES", call_bytes)
    monkeypatch.setattr(native_engine, "_THREAD_WORK", 1)
    monkeypatch.setattr(native_engine, "_THREAD_WORK_PER_WEIGHT", 0)
    program, values = plain
    options = {
        "correction": np.linspace(-0.2, 0.2, program.weight_count, dtype=np.float32) if settings else None,
        "prototypes": np.array([np.ones(16), np.full(16, np.nan), np.linspace(-1, 1, 16)], np.float32),
    }
    assert_same_training(
        program, values, DATA, replace(RECIPE, **settings), threads, micro_batch=micro_batch, **options
    )


def test_threads_share_a_batchs_statistics(monkeypatch):
    monkeypatch.setattr(native_engine, "_THREAD_WORK", 1)
    monkeypatch.setattr(native_engine, "_THREAD_WORK_PER_WEIGHT", 0)
    program, values = prepared(nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Conv2d(4, 3, 3), nn.BatchNorm2d(3))
    assert native(program, threads=4)._split(native(program).training, 7, None)[0] == 4
    assert_same_training(program, values, DATA, replace(RECIPE, batch_size=7), threads=4)  # the last batch has 2


@pytest.mark.parametrize("crop", [0, 1])
def test_samples_stored_as_bytes_train_alike(plain, crop):
    pixels = replace(DATA, values=np.random.default_rng(0).choice(np.uint8([0, 1, 3, 200]), DATA.values.shape))
    assert_same_training(*plain, pixels, replace(RECIPE, crop=crop, learning_rate=1e-3, max_steps=3))


def test_each_step_is_shown_and_a_deadline_ends_training(plain):
    (program, values), changes = plain, []
    trained = native(program).train(values, DATA, RECIPE, on_step=changes.append, stop=lambda: len(changes) == 3)
    assert trained.steps == 3
    np.testing.assert_allclose(values.weights + sum(changes), trained.values.weights, atol=1e-6)


def test_a_batch_that_a_deadline_cut_short_leaves_no_trace_in_the_next_task(plain, monkeypatch):
    monkeypatch.setattr(native_engine, "_CALL_BYTES", 1)
    (program, values), asked = plain, iter([False, True])
    engine = native(program)
    before = engine.train(values, DATA, RECIPE, micro_batch=2)
    assert engine.train(values, DATA, RECIPE, micro_batch=2, stop=lambda: next(asked)).steps == 1
    after = engine.train(values, DATA, RECIPE, micro_batch=2)
    np.testing.assert_array_equal(after.values.weights, before.values.weights)


def test_a_run_that_diverged_leaves_no_trace_in_the_next(plain):
    program, values = plain
    engine = native(program)
    before = engine.train(values, DATA, RECIPE)
    spoilt = engine.train(values, replace(DATA, values=DATA.values * np.nan), replace(RECIPE, momentum=0.9))
    assert np.isnan(spoilt.loss) and np.isnan(spoilt.values.weights).any()
    np.testing.assert_array_equal(engine.train(values, DATA, RECIPE).values.weights, before.values.weights)


def test_a_head_trains_on_cached_features():
    program, values = prepared(nn.Conv2d(2, 2, 5), nn.ReLU(), cached_features=True)
    assert_same_training(program, values, random_samples(23, (32,)), RECIPE)


@pytest.mark.parametrize(
    ("objective", "outputs", "width"),
    [
        (Regression(), 2, 2),
        (Forecast(targets=("b", "a"), horizon=2).over(["a", "b", "c"]), 4, 4),
        (Anomaly(), 1, 15),
        (Classification(balance=True), 2, 1),
    ],
)
def test_each_objective_trains_and_scores_as_on_onnx_runtime(objective, outputs, width):
    torch.manual_seed(0)
    module = nn.Sequential(nn.Flatten(), nn.Linear(15, 6), nn.ReLU(), nn.Linear(6, width))
    program, data = compile_model(module, (3, 5), outputs, objective=objective), random_samples(23, (3, 5))
    known = Known(np.array([np.arange(outputs), 2 + np.arange(outputs)], np.float32), np.array([20, 3]))
    values = read_values(program, module, [1, 0, -1], [2, 1, 3], objective.constants(outputs, known))
    answers = np.random.default_rng(1).standard_normal((23, outputs), np.float32)
    answers[::4, 0] = np.nan
    labelled = replace(data, labels=data.labels % 2, classes=("a", "b"))
    data = labelled if objective.labelled else replace(data, target=Answer(), answers=answers)
    assert_same_training(program, values, data, RECIPE)
    for ours, theirs in zip(
        *(each.forward(values, data.values) for each in (native(program), OnnxEngine(program))), strict=True
    ):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)
