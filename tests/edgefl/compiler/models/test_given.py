import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

from edgefl.compiler import compile_model, read_values, state_dict
from edgefl.compiler.models import build_model
from edgefl.job import load_job
from edgefl_broker.errors import EdgeflError
from edgefl_broker.protocol.training import TrainingConfig
from edgefl_device.engines import OnnxEngine
from tests.support.training import CLASSES, Net, random_samples, torch_training, with_head

pytestmark = pytest.mark.filterwarnings("ignore")

PICTURE, SIGNAL = (1, 16, 18), (4, 12)


def residual(norm):
    def run(net, x):
        x = F.max_pool2d(net.norm0(net.stem(x)).relu(), 2)
        x = (x + net.norm2(net.conv2(net.norm1(net.conv1(x)).relu()))).relu()
        x = F.adaptive_avg_pool2d(x, 1)
        return net.head(x.view(x.size(0), -1))

    convolutions = {name: nn.Conv2d(4, 4, 3, padding=1) for name in ("conv1", "conv2")}
    norms = {f"norm{index}": norm() for index in range(3)}
    return Net(run, stem=nn.Conv2d(1, 4, 3), **convolutions, **norms, head=nn.Linear(4, CLASSES))


def exported(module, shape, folder, batch=1, dynamo=False, **options):
    path = folder / "given.onnx"
    torch.onnx.export(module, (torch.zeros(batch, *shape),), path, dynamo=dynamo, input_names=["in"], **options)
    return str(path)


def step_error(module, path, shape):
    """The largest difference between torch and the file's program, in the loss and the outputs after one step."""
    given = build_model(path, shape, CLASSES, {}, seed=0)
    program = compile_model(given, shape, CLASSES)
    data, config = random_samples(7, shape), TrainingConfig(batch_size=7, learning_rate=0.5)
    expected, loss = torch_training(module.train(), data, config)
    engine = OnnxEngine(program)
    trained = engine.train(read_values(program, given, 0, 1), data, config)
    x = data.batch(slice(None))
    scores = expected.eval()(torch.from_numpy(x)).detach().numpy()
    errors = [abs(trained.loss - loss), np.abs(engine.forward(trained.values, x)[0] - scores).max()]
    ours, theirs = state_dict(program, given, trained.values), expected.state_dict()
    shared = [name for name in ours.keys() & theirs.keys() if "tracked" not in name]  # ONNX keeps no count
    assert program.weight_count == sum(each.numel() for each in module.parameters())
    errors += [np.abs(ours[name] - theirs[name].numpy()).max() for name in shared]
    return max(errors), ours.keys() == theirs.keys()


@pytest.mark.parametrize("dynamo", [False, True])
def test_lenet_takes_torchs_step_under_torchs_names(tmp_path, dynamo):
    module = build_model("lenet", PICTURE, CLASSES, {}, seed=0)
    error, same_names = step_error(module, exported(module, PICTURE, tmp_path, dynamo=dynamo), PICTURE)
    assert error < 1e-5 and same_names


@pytest.mark.parametrize(
    ("norm", "options"),
    [
        (lambda: nn.GroupNorm(2, 4), {"dynamo": True, "batch": 2}),
        (lambda: nn.GroupNorm(2, 4), {"dynamic_axes": {"in": {0: "batch"}}}),
        (lambda: nn.BatchNorm2d(4), {"do_constant_folding": False}),
        (lambda: nn.BatchNorm2d(4), {"training": torch.onnx.TrainingMode.TRAINING, "batch": 2}),
    ],
)
def test_residual_network_takes_torchs_step(tmp_path, norm, options):
    torch.manual_seed(0)
    module = residual(norm)
    assert step_error(module, exported(module, PICTURE, tmp_path, **options), PICTURE)[0] < 1e-5


def test_other_operators_take_torchs_step(tmp_path):
    def run(net, x):
        x = F.gelu(net.up(F.leaky_relu(net.conv(F.pad(x, (1, 2), "reflect")))))
        left, right = net.norm(net.dense(x.transpose(1, 2))).chunk(2, 2)
        x = F.relu6(left[:, 1::2]) * right[:, -1:].sigmoid() + F.avg_pool1d(x, 2)[:, :3].transpose(1, 2).softmax(2)
        return torch.cat([x.mean(1), x[:, 0].tanh() / 2, F.interpolate(x, scale_factor=2).amax(1)], 1)

    layers = {"conv": nn.Conv1d(4, 4, 3, 2), "up": nn.ConvTranspose1d(4, 4, 4, 2, 1)}
    torch.manual_seed(0)
    module = with_head(SIGNAL, Net(run, **layers, dense=nn.Linear(4, 6), norm=nn.LayerNorm(6)))
    assert step_error(module, exported(module, SIGNAL, tmp_path), SIGNAL)[0] < 1e-5


@pytest.mark.parametrize(
    ("layer", "options"),
    [
        (lambda: nn.LSTM(4, 3, 2, batch_first=True, bidirectional=True), {}),
        (lambda: nn.GRU(4, 3, batch_first=True), {"do_constant_folding": False, "batch": 2}),
        (lambda: nn.GRU(4, 3, batch_first=True, bias=False), {"dynamic_axes": {"in": {0: "batch"}}}),
        (lambda: nn.RNN(4, 3, batch_first=True, nonlinearity="relu"), {}),
        (lambda: nn.LSTM(4, 3, batch_first=True), {"dynamo": True}),
    ],
)
def test_recurrent_layer_takes_torchs_step(tmp_path, layer, options):
    torch.manual_seed(0)
    module = with_head((4, 3), Net(lambda net, x: net.layer(x.transpose(1, 2))[0], layer=layer()))
    assert step_error(module, exported(module, (4, 3), tmp_path, **options), (4, 3))[0] < 1e-5


def test_last_softmax_is_left_to_the_loss(tmp_path):
    module = with_head(SIGNAL)
    assert step_error(module, exported(nn.Sequential(*module, nn.Softmax(1)), SIGNAL, tmp_path), SIGNAL)[0] < 1e-5


def test_mistakes_are_named(tmp_path):
    summing = with_head(SIGNAL, Net(lambda net, x: x.cumsum(1)))
    with pytest.raises(EdgeflError, match=r'given\.onnx: node "/0/CumSum" is a CumSum'):
        build_model(exported(summing, SIGNAL, tmp_path), SIGNAL, CLASSES, {}, seed=0)
    path = exported(with_head(SIGNAL), SIGNAL, tmp_path)
    with pytest.raises(EdgeflError, match=r"takes samples of shape \[4, 12\], and the data's .* \[6, 8\]"):
        build_model(path, (6, 8), CLASSES, {}, seed=0)
    (tmp_path / "given.onnx").write_bytes((tmp_path / "given.onnx").read_bytes()[:200])
    with pytest.raises(EdgeflError, match="no ONNX model that can be read"):
        build_model(path, SIGNAL, CLASSES, {}, seed=0)


def test_attribute_that_is_read_otherwise_is_caught(tmp_path):
    path = exported(with_head(PICTURE, nn.Upsample(scale_factor=2, mode="bicubic")), PICTURE, tmp_path)
    with pytest.raises(EdgeflError, match="otherwise than ONNX Runtime"):
        build_model(path, PICTURE, CLASSES, {}, seed=0)


def test_path_starts_from_the_job_file(tmp_path):
    (tmp_path / "job.toml").write_text('[model]\nsource = "given.onnx"\n')
    assert load_job(tmp_path / "job.toml").model.source == str(tmp_path / "given.onnx")
