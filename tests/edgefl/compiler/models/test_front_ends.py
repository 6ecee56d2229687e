import numpy as np
import pytest
import torch
from scipy.signal import ShortTimeFFT, get_window

from edgefl.compiler import compile_model, read_values
from edgefl.compiler.models import build_model
from edgefl.compiler.models.front_ends import Spectrogram
from edgefl.job.model import FrontEndTable
from edgefl.objectives import Anomaly, Known
from edgefl_broker.errors import EdgeflError
from edgefl_device.engines import OnnxEngine
from tests.support.training import CLASSES, assert_steps_like_torch

SHAPE = (2, 200)
PLAIN, MEL = (
    FrontEndTable(kind="spectrogram", frame=32, hop=12),
    FrontEndTable(kind="log-mel", frame=64, bands=6, rate=8000),
)


def scipy_power(x, table):
    window = get_window("hann", table.frame)
    frames = (x.shape[-1] - table.frame) // table.step + 1
    transform = ShortTimeFFT(window / np.linalg.norm(window), table.step, fs=1)
    return transform.spectrogram(x, p0=0, p1=frames, k_offset=table.frame // 2)


def test_spectrogram_is_scipys():
    x = np.random.default_rng(0).standard_normal((3, *SHAPE))
    expected = np.log10(scipy_power(x, PLAIN) + 1e-5).reshape(3, 2 * 17, 15)
    np.testing.assert_allclose(Spectrogram(PLAIN, SHAPE)(torch.tensor(x).float()), expected, atol=1e-3)


def test_mel_bands_are_triangles_on_the_mel_scale():
    x = np.random.default_rng(0).standard_normal((3, *SHAPE))
    edges = 700 * np.expm1(np.linspace(0, np.log1p(4000 / 700), 8))
    filters = np.array([np.interp(np.fft.rfftfreq(64, 1 / 8000), edges[k : k + 3], [0, 1, 0]) for k in range(6)])
    expected = np.log10(filters / filters.sum(1, keepdims=True) @ scipy_power(x, MEL) + 1e-5).reshape(3, 12, -1)
    np.testing.assert_allclose(Spectrogram(MEL, SHAPE)(torch.tensor(x).float()), expected, atol=1e-3)


def test_front_end_is_fixed_and_the_layers_keep_their_names():
    module = build_model("cnn1d", SHAPE, CLASSES, {"kernel": 3, "widths": [4]}, seed=0, front_end=MEL)
    program = assert_steps_like_torch(module, SHAPE, batches=(3,))
    assert [slot.name for slot in program.constants[2:]] == ["front_end.waves", "front_end.filters"]
    assert program.head[0].name == "head.weight" and not any("front_end" in name for name in module.state_dict())


def test_anomaly_detector_rebuilds_the_spectrogram():
    module = build_model("autoencoder", SHAPE, 1, {}, seed=0, front_end=MEL, kind="anomaly")
    objective = Anomaly().behind((12, 5))
    program = compile_model(module, SHAPE, 1, objective=objective)
    x = torch.randn(4, *SHAPE)
    spectrogram = Spectrogram(MEL, SHAPE)(x)
    expected = (module.model(spectrogram) - spectrogram.flatten(1)).square().mean(1).detach()
    values = read_values(program, module, 0, 1, objective.constants(1, Known()))
    np.testing.assert_allclose(OnnxEngine(program).forward(values, x.numpy())[0][:, 0], expected, rtol=1e-4)


@pytest.mark.parametrize(
    ("table", "shape", "message"),
    [(MEL, (2, 63), "64 or more time steps"), (MEL.model_copy(update={"bands": 60}), SHAPE, "60 bands are too many")],
)
def test_mistakes_are_explained(table, shape, message):
    with pytest.raises(EdgeflError, match=message):
        build_model("mlp", shape, CLASSES, {}, seed=0, front_end=table)
