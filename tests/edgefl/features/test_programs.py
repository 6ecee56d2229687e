from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
import pytest
import torch

from edgefl import EdgeflError
from edgefl.compiler import standalone
from edgefl.objectives import Anomaly, Forecast, Regression
from edgefl.objectives.base import Batch
from edgefl_device.data import from_arrays
from edgefl_device.engines.runtime import Runtime
from edgefl_device.program import Program
from tests.support.frozen import forward, frozen

RANDOM = np.random.default_rng(0)
FORECAST = Forecast(targets=("b",), horizon=2, channels=(1,))


@pytest.mark.parametrize(
    ("shape", "blocks"),
    [
        ((1,), ["plain", "layer"]),
        ((3000,), ["plain", "layer"]),
        ((4, 5), ["plain", "layer"]),
        ((6, 128), ["plain", "filters"]),
        ((300, 20), ["plain", "filters"]),
        ((1, 4000), ["plain", "filters", "spectrogram"]),
        ((1, 8, 8), ["plain", "filters"]),
        ((100, 60, 2), ["plain", "filters"]),
        ((2, 3, 4, 5), ["plain", "layer"]),
    ],
)
def test_a_device_gives_the_scores_of_a_standard_model_file(shape, blocks):
    program, values = frozen(shape, features=240)
    program, values = (
        Program.from_bytes(program.data),
        replace(values, weights=np.float32(RANDOM.normal(0, 0.1, values.weights.shape))),
    )
    assert list(program.spans) == blocks and 200 < program.feature_width <= 240
    x = np.float32(RANDOM.normal(size=(4, *shape)))
    onnx.checker.check_model(file := standalone(program, values, {}), full_check=True)
    (expected,) = onnxruntime.InferenceSession(file).run(None, {"x": x})
    samples = from_arrays(x, [0, 1, 2, 0])
    for engine in ("auto", "onnx"):
        ((_, scores, _),) = Runtime(engine=engine).outputs(program, values, samples, "key")
        np.testing.assert_allclose(scores, expected, atol=2e-3)


def test_filters_travel_as_a_seed():
    program, values = frozen((6, 128))
    assert values.constants.size == 12
    built_in = onnx.load_from_string(program.graphs["forward"]).graph.initializer
    matrices = [list(one.dims) for one in built_in if one.data_type == onnx.TensorProto.FLOAT and one.dims]
    assert matrices == [[128, 4]]  # which averages the stretches
    assert program.features_digest(values) == frozen((6, 128), outputs=4)[0].features_digest(values)
    assert program.features_digest(values) != frozen((6, 128), seed=1)[0].features_digest(values)


def test_a_forecast_sees_each_of_the_last_steps_and_the_earlier_ones_in_stretches():
    program, values = frozen((2, 200), FORECAST, outputs=2, features=120)
    ramp = np.tile(np.arange(200.0), (1, 2, 1))
    plain = forward(program, values, ramp)[0, program.spans["plain"]]
    assert plain[-3:].tolist() == [197, 198, 199] and len(plain) == 40 and plain[0] < 30
    np.testing.assert_array_equal(forward(program, values, ramp, "scores"), [[199, 199]])


@pytest.mark.parametrize(("objective", "outputs"), [(Regression(), 2), (FORECAST, 2), (Anomaly(), 1)])
def test_the_metrics_graph_sums_the_objectives_tallies(objective, outputs):
    program, values = frozen((2, 12), objective, outputs)
    constants = np.float32(RANDOM.uniform(0.5, 2, values.constants.shape))
    x, targets, scores = (np.float32(RANDOM.uniform(0, 2, (30, *shape))) for shape in ((2, 12), (outputs,), (outputs,)))
    targets[::4, 0] = np.nan
    given = {slot.name: slot.view(constants) for slot in program.given_constants}
    batch = Batch(torch.tensor(x), {name: torch.tensor(own) for name, own in given.items()}, torch.tensor(targets))
    inputs = {f"constant{index}": own for index, own in enumerate(given.values())}
    sums = Runtime().metrics(program, inputs | {"x": x, "targets": targets, "scores": scores})
    np.testing.assert_allclose(sums, objective.tallies(torch.tensor(scores), batch).sum(0), rtol=1e-4)


def test_many_classes_and_many_channels_get_fewer_features():
    assert frozen((50,), outputs=8000)[0].feature_width < 300
    assert frozen((200, 30), Anomaly(), 1)[0].feature_width == 600


@pytest.mark.parametrize(
    ("shape", "objective", "args", "cause"),
    [
        ((4,), None, {"features": 5000}, "from 8 to 4096"),
        ((4,), None, {"features": 16, "hidden": 3}, 'no option "hidden"'),
        ((100_000,), None, {}, "100,000 values, too many.*features = 167"),
        ((2000, 10), Anomaly(), {}, "cannot sum 6,000 features"),
    ],
)
def test_what_cannot_be_summed_is_refused(shape, objective, args, cause):
    with pytest.raises(EdgeflError, match=cause):
        frozen(shape, objective, **args)
