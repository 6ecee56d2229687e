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
from edgefl_device.engines.native.forward import Forward
from edgefl_device.engines.runtime import Runtime
from tests.support.bounds import calls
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


def test_wide_depthwise_kernels_on_uneven_widths_step_like_torch():
    def forward(net, x):
        x = net.first(x)
        return net.strided(x + net.wide(x).tanh() + net.dilated(x))

    torch.manual_seed(0)
    shapes = {"wide": (5, 1, 2, 1), "dilated": (3, 1, 2, 2), "strided": (5, 2, 3, 1)}
    layers = {name: nn.Conv2d(5, 5, *own, groups=5) for name, own in shapes.items()}
    assert_native_like_torch(with_head((2, 7, 13), Net(forward, first=nn.Conv2d(2, 5, 1), **layers)), (2, 7, 13))


def test_convolutions_in_winograds_form_step_like_torch():
    def forward(net, x):
        x = net.norm(net.first(x))
        x = x + net.same(functional.hardswish(net.second_norm(net.same(x)))).relu()
        return functional.max_pool2d(net.tall(x), 2)

    torch.manual_seed(0)
    layers = {
        "first": nn.Conv2d(2, 17, 1),
        "same": nn.Conv2d(17, 17, 3, 1, 1),
        "tall": nn.Conv2d(17, 3, (4, 3), 1, (1, 1)),
    }
    module = with_head((2, 12, 12), Net(forward, **layers, norm=nn.GroupNorm(1, 17), second_norm=nn.BatchNorm2d(17)))
    assert_native_like_torch(module, (2, 12, 12), threads=2)
    kernels = {
        call.kernel
        for code in native(compile_model(module, (2, 12, 12), CLASSES)).training.passes.values()
        for call in calls(code.body)
    }
    assert {"winograd.inputs_back", "winograd.taps_back"} <= kernels


class Attending(nn.Module):
    def __init__(self, dropout):
        super().__init__()
        self.embed, self.mix = nn.Linear(3, 12), nn.Linear(12, 24)
        self.token, self.positions = nn.Parameter(torch.randn(1, 1, 12)), nn.Parameter(torch.randn(20, 12))
        self.register_buffer("spread", 1 + torch.rand(3, 1))
        self.layer = nn.TransformerEncoderLayer(12, 3, 16, dropout, "gelu", batch_first=True, norm_first=True)

    def forward(self, x):
        x = self.embed((x / self.spread).transpose(1, 2))
        x = self.layer(torch.cat([self.token.expand(len(x), -1, -1), x], 1) - self.positions[2:9])
        queries, keys = self.mix(x).chunk(2, -1)
        return ((queries @ keys.transpose(1, 2) * 0.3).softmax(-1) @ x)[:, 0]


def test_attention_and_a_models_own_tensors_step_like_torch():
    torch.manual_seed(0)
    assert_native_like_torch(with_head((3, 6), Attending(0.0)), (3, 6))


def test_attention_drops_what_the_graphs_drop():
    torch.manual_seed(0)
    program = compile_model(module := with_head((3, 6), Attending(0.3)), (3, 6), CLASSES)
    values, config = read_values(program, module, 0, 1), TrainingConfig(batch_size=4, learning_rate=0.1)
    ours, theirs = (
        each.train(values, random_samples(9, (3, 6)), config) for each in (native(program), OnnxEngine(program))
    )
    np.testing.assert_allclose(ours.values.weights, theirs.values.weights, atol=1e-5)


def test_frozen_layers_run_once_for_each_sample(monkeypatch):
    def forward(net, x):
        x = net.frozen(x)
        return net.trained(x.relu()) + x

    torch.manual_seed(0)
    frozen = nn.Sequential(nn.Conv1d(2, 5, 3), nn.BatchNorm1d(5)).requires_grad_(False)
    module = with_head((2, 9), Net(forward, frozen=frozen, trained=nn.Conv1d(5, 5, 1)))
    program, data, runtime, rows = compile_model(module, (2, 9), CLASSES), random_samples(11, (2, 9)), Runtime(), []
    values, config = read_values(program, module, 0.5, 2), TrainingConfig(batch_size=4, epochs=3, learning_rate=0.1)
    run = Forward.__call__
    monkeypatch.setattr(Forward, "__call__", lambda self, x: rows.append(len(x)) or run(self, x))
    expected = OnnxEngine(program).train(values, data, config).values.weights
    for _ in range(2):
        trained = runtime.engine(program).train(values, runtime.encoded(program, values, data, "key"), config)
        np.testing.assert_allclose(trained.values.weights, expected, atol=1e-5)
    assert sum(rows) == len(data)
    runtime.confine(None, 0)
    trained = runtime.engine(program).train(values, runtime.encoded(program, values, data, "key"), config)
    np.testing.assert_allclose(trained.values.weights, expected, atol=1e-5)
    assert sum(rows) == 4 * len(data)
