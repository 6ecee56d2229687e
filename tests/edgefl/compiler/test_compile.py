import os
import subprocess
import sys

import numpy as np
import onnx
import pytest
import torch
from torch import nn
from torch.nn import functional as F

import edgefl.compiler.compile
from edgefl.compiler import compile_model, read_values
from edgefl.compiler.models import build_model
from edgefl.compiler.rules import RULES
from edgefl_broker.errors import EdgeflError
from edgefl_broker.protocol.training import TrainingConfig
from edgefl_device.engines import OnnxEngine
from tests.support.training import (
    CLASSES,
    Net,
    assert_same_state,
    assert_steps_like_torch,
    random_samples,
    torch_training,
    with_head,
)

SHAPE = (4, 6)


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("EDGEFL_CACHE", str(tmp_path))
    return tmp_path / "programs"


def around(function, **layers):
    middle = Net(function, **layers)
    return nn.Sequential(nn.Linear(6, 6), middle, nn.Flatten(), nn.Linear(24, CLASSES))


def small(activation=nn.ReLU):
    return with_head(SHAPE, nn.Conv1d(4, 2, 3), nn.BatchNorm1d(2), activation(), nn.Dropout(0.2))


class OnlyBackwardIsUnsupported(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return 2 * x

    @staticmethod
    def backward(ctx, gradient):
        return gradient.sort().values


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda _, x: x.sort().values, "needs the operator aten.sort"),
        (lambda _, x: OnlyBackwardIsUnsupported.apply(x), "needs the operator aten.sort"),
        (lambda _, x: x if x.abs().sum() > 0 else -x, "reads a tensor's value"),
        (lambda _, x: x * torch.tensor(x.tolist()), "reads a tensor's value"),
        (lambda _, x: x + torch.from_numpy(np.sin(x.detach().numpy())), "reads a tensor's value"),
        (lambda _, x: x + torch.randn_like(x), "draws random numbers"),
        (lambda _, x: F.dropout(x), "training=self.training"),
        (lambda _, x: x + x[-1], "batch_first"),
        (lambda _, x: x + torch.fft.fft(x).abs(), "complex|fft"),
        (lambda _, x: x.view(5, -1), "failed on a batch"),
    ],
)
def test_refusal_names_the_layer(function, reason):
    with pytest.raises(EdgeflError, match=rf'Layer "1" \(Net\) .*({reason})'):
        compile_model(around(function), SHAPE, CLASSES)


@pytest.mark.parametrize("layer", [nn.GRU(6, 6), nn.TransformerEncoderLayer(6, 2, 8, dropout=0)])
def test_sequence_layer_that_runs_across_the_batch_is_refused(layer):
    module = around(lambda net, x: y[0] if isinstance(y := net.inner(x), tuple) else y, inner=layer)
    with pytest.raises(EdgeflError, match=r'Layer "1\.inner.*batch_first'):
        compile_model(module, SHAPE, CLASSES)


@pytest.mark.parametrize(
    ("module", "layer"),
    [(around(lambda _, x: x.detach()), "0"), (around(lambda _, x: x, spare=nn.Linear(2, 2)), "1.spare")],
)
def test_layer_without_a_gradient_is_frozen_as_torch_leaves_it(module, layer, caplog):
    program = assert_steps_like_torch(module, SHAPE)
    assert [slot.name for slot in program.constants[2:]] == [f"{layer}.weight", f"{layer}.bias"]
    assert f'no gradient to "{layer}.weight"' in caplog.text


@pytest.mark.parametrize(
    ("module", "message"),
    [
        (nn.Sequential(nn.Flatten(), nn.Linear(24, 5)), r"3 class scores .* the shape \[3, 5\]"),
        (nn.GRU(6, CLASSES), "returned a tuple"),
        (with_head(SHAPE).requires_grad_(False), "nothing to train"),
    ],
)
def test_model_that_is_no_trainable_classifier_is_refused(module, message):
    with pytest.raises(EdgeflError, match=message):
        compile_model(module, SHAPE, CLASSES)


@pytest.mark.parametrize(
    "last",
    [
        nn.Softmax(1),
        Net(lambda _, x: x.exp() / x.exp().sum(1, keepdim=True)),
        Net(lambda net, x: x if net.training else x.softmax(1)),
    ],
)
def test_model_that_ends_in_softmax_trains_as_one_without(last, caplog):
    plain, data, config = with_head(SHAPE), random_samples(8, SHAPE), TrainingConfig(learning_rate=0.5)
    program = compile_model(module := nn.Sequential(*plain, last), SHAPE, CLASSES)
    trained = OnnxEngine(program).train(read_values(program, module, 0, 1), data, config)
    assert_same_state(program, module, trained.values, torch_training(plain, data, config)[0])
    assert program.head and not caplog.messages


def test_wrong_gradient_is_caught_and_not_cached(monkeypatch, cache):
    monkeypatch.setitem(RULES, "threshold_backward", lambda result, gradient, x, threshold: gradient)
    with pytest.raises(EdgeflError, match=r'differs from torch in the gradient of "0\.bias"'):
        compile_model(around(lambda _, x: x.relu()), SHAPE, CLASSES)
    assert not cache.exists()


def test_compiling_leaves_the_module_and_the_random_state_alone():
    module = small().eval()
    before, state = {name: each.clone() for name, each in module.state_dict().items()}, torch.get_rng_state()
    with torch.no_grad():
        compile_model(module, SHAPE, CLASSES, cached_features=True)
        compile_model(module, SHAPE, CLASSES)
    assert all(torch.equal(before[name], each) for name, each in module.state_dict().items())
    assert all(each.requires_grad and each.grad is None for each in module.parameters())
    assert not module.training and torch.equal(state, torch.get_rng_state())


def test_graphs_are_valid_onnx_with_the_documented_interface():
    program = compile_model(small(), SHAPE, CLASSES, prototypes=True)
    slots = [
        f"{kind}{index}" for kind, count in [("weight", 6), ("buffer", 3), ("constant", 2)] for index in range(count)
    ]
    gradient = (
        ["x", "targets", "prototypes", "pull", "scale", *slots, "mask0"],
        ["loss", *(f"gradient{index}" for index in range(6)), "new_buffer0", "new_buffer1", "new_buffer2"],
    )
    forward = ["x", *slots], ["scores", "features"]
    expected = {"forward": forward, "forward_cpu": forward, "gradient": gradient, "gradient_cpu": gradient}
    for name, (inputs, outputs) in expected.items():
        model = onnx.load_from_string(program.graphs[name])
        onnx.checker.check_model(model, full_check=True)
        assert [each.name for each in model.graph.input] == inputs
        assert [each.name for each in model.graph.output] == outputs


def test_program_is_the_same_for_other_weights_in_another_process(tmp_path):
    code = (
        "from edgefl.compiler import compile_model; from edgefl.compiler.models import build_model;"
        "print(compile_model(build_model('cnn1d', (3, 20), 4, {}, seed=1), (3, 20), 4).digest.hex())"
    )
    environment = os.environ | {"EDGEFL_CACHE": str(tmp_path / "other"), "PYTHONHASHSEED": "5"}
    other = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True, check=True)
    assert compile_model(build_model("cnn1d", (3, 20), 4, {}, seed=2), (3, 20), 4).digest.hex() == other.stdout.strip()


def test_cache_serves_the_same_architecture(monkeypatch):
    program = compile_model(small(), SHAPE, CLASSES)
    monkeypatch.delattr(edgefl.compiler.compile, "lower")
    assert compile_model(small(), SHAPE, CLASSES).data == program.data


def test_cache_tells_apart_models_that_print_alike():
    functions = [
        lambda _, x: x * 2,
        lambda _, x: x * 3,
        lambda _, x: x * torch.tensor([1.0, 2, 3, 4, 5, 6]),
        lambda _, x: x * torch.tensor([1.0, 2, 3, 4, 5, 7]),
    ]
    assert len({compile_model(around(function), SHAPE, CLASSES).digest for function in functions}) == 4


@pytest.mark.parametrize(
    "damage", [lambda data: b"", lambda data: data[:-40], lambda data: data.replace(b"Relu", b"Tanh")]
)
def test_damaged_cache_entry_is_replaced(cache, damage):
    program = compile_model(small(), SHAPE, CLASSES)
    (entry,) = cache.iterdir()
    whole = entry.read_bytes()
    entry.write_bytes(damage(whole))
    assert compile_model(small(), SHAPE, CLASSES).data == program.data
    assert entry.read_bytes() == whole


def test_cache_that_cannot_be_written_is_done_without(cache):
    cache.write_text("a file where the folder should be")
    assert compile_model(small(), SHAPE, CLASSES).outputs == CLASSES


def test_model_that_takes_logarithms_is_checked_on_positive_samples():
    module = nn.Sequential(Net(lambda _, x: x.log()), nn.Flatten(), nn.Linear(24, CLASSES))
    assert compile_model(module, SHAPE, CLASSES).head
    module[0] = Net(lambda _, x: (x - 5).log())
    with pytest.raises(EdgeflError, match="NaN or infinity in torch itself"):
        compile_model(module, SHAPE, CLASSES)


def test_nodes_name_their_layers_in_both_directions():
    graph = onnx.load_from_string(compile_model(small(), SHAPE, CLASSES).graphs["gradient"]).graph
    products = [(node.name.partition(":")[0], node.op_type) for node in graph.node if node.op_type in ("Conv", "Gemm")]
    assert products == [("0", "Conv"), ("5", "Gemm"), ("5", "Gemm"), ("5", "Gemm"), ("0", "Conv")]


def test_faster_graph_is_left_out_where_it_would_not_pay(monkeypatch):
    frozen = small()
    frozen[0].requires_grad_(False)
    assert "gradient_cpu" not in compile_model(frozen, SHAPE, CLASSES).graphs
    monkeypatch.setattr(edgefl.compiler.compile, "_MOST_UNFOLDED_BYTES", 100)
    assert "gradient_cpu" not in compile_model(small(), SHAPE, CLASSES).graphs
