import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

from edgefl.compiler import compile_model, read_values
from edgefl.compiler.models import build_model
from edgefl.compiler.models.front_ends import Spectrogram
from edgefl.job.model import FrontEndTable
from edgefl_broker.protocol.training import TrainingConfig
from edgefl_device.engines import OnnxEngine
from tests.support.native import assert_native_like_torch, native, random_model
from tests.support.training import CLASSES, Net, random_samples, with_head


@pytest.mark.parametrize("seed", range(6))
def test_random_models_step_like_torch(seed):
    assert_native_like_torch(*random_model(seed))


@pytest.mark.parametrize(
    ("name", "shape"), [("lenet", (1, 28, 28)), ("cnn", (12, 12, 3)), ("ds-cnn", (20, 17)), ("cnn1d", (3, 50))]
)
def test_built_in_models_step_like_torch(name, shape):
    assert_native_like_torch(build_model(name, shape, CLASSES, {}, seed=0), shape)


def test_engines_leave_running_statistics_alone_after_a_batch_of_one():
    torch.manual_seed(0)
    module = with_head((4,), nn.Linear(4, 8), nn.BatchNorm1d(8), nn.ReLU())
    program = compile_model(module, (4,), CLASSES)
    values, config = read_values(program, module, 0, 1), TrainingConfig(batch_size=4, learning_rate=0.1)
    engines = native(program), OnnxEngine(program)
    ours, theirs = (engine.train(values, random_samples(5, (4,)), config).values for engine in engines)
    np.testing.assert_allclose([*ours.weights, *ours.buffers], [*theirs.weights, *theirs.buffers], atol=1e-5)
    alone = engines[0].train(values, random_samples(1, (4,)), config).values
    np.testing.assert_array_equal(alone.buffers[:16], values.buffers[:16])


def test_recurrent_layers_step_like_torch():
    def forward(net, x):
        steps, (last, _) = net.lstm(x.permute(2, 0, 1))
        outputs, state = net.gru(net.norm(steps.transpose(0, 1)), torch.zeros(2, len(x), 9))
        return torch.cat([last[-1], last[-2], outputs[:, -1], state[0], outputs.mean(1), outputs.max(1).values], 1)

    torch.manual_seed(0)
    lstm, gru = nn.LSTM(3, 5, 2, bidirectional=True), nn.GRU(10, 9, bias=False, batch_first=True, bidirectional=True)
    assert_native_like_torch(with_head((3, 6), Net(forward, lstm=lstm, norm=nn.LayerNorm(10), gru=gru)), (3, 6))


def test_code_as_users_write_it_steps_like_torch():
    def forward(net, x):
        x = net.frozen(functional.pad(x / 2 - 0.1, (1, 0, 2, 1)))
        x = functional.relu(net.first(x), inplace=True)
        y = net.shared(functional.gelu(net.shared(x), approximate="tanh"))
        y += x
        y = y * functional.hardsigmoid(net.gate(y.mean((2, 3))))[:, :, None, None]
        x = net.instance(torch.cat([x[:, 1:4], y], dim=1)).permute(0, 2, 3, 1)
        x = functional.adaptive_avg_pool2d(net.pointwise(x).permute(0, 3, 1, 2), (2, 1))
        return functional.log_softmax(net.head(net.dense_norm(x.reshape(x.size(0), -1))), dim=1)

    torch.manual_seed(0)
    layers = {"frozen": nn.BatchNorm2d(2, affine=False), "first": nn.Conv2d(2, 6, (2, 3)), "gate": nn.Linear(6, 6)}
    layers |= {
        "shared": nn.Conv2d(6, 6, 1),
        "instance": nn.InstanceNorm2d(9, affine=True),
        "pointwise": nn.Linear(9, 4),
    }
    module = Net(forward, **layers, dense_norm=nn.LayerNorm(8), head=nn.Linear(8, CLASSES))
    assert_native_like_torch(module, (2, 6, 7))


def test_a_front_end_steps_like_torch():
    torch.manual_seed(0)
    front_end = Spectrogram(FrontEndTable(kind="log-mel", frame=32, bands=4, rate=100), (2, 80))
    assert_native_like_torch(with_head((2, 80), front_end, nn.Conv1d(8, 4, 3), nn.Tanh()), (2, 80))
