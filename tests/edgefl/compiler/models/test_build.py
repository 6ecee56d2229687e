import pytest
import safetensors.torch
import torch
from torch import nn

from edgefl.compiler import compile_model
from edgefl.compiler.models import build_model
from edgefl_broker.errors import EdgeflError
from tests.support.training import CLASSES, assert_steps_like_torch

SHAPES = {"mlp": (2, 5), "lenet": (1, 17, 18), "cnn": (9, 8, 3), "ds-cnn": (9, 12), "cnn1d": (3, 21)}


def build(source, shape=(4,), args=None, *, seed=0, **options):
    return build_model(source, shape, CLASSES, args or {}, seed=seed, **options)


def same_weights(one, other):
    return all(torch.equal(tensor, other.state_dict()[name]) for name, tensor in one.state_dict().items())


def trained_names(module):
    return [name for name, parameter in module.named_parameters() if parameter.requires_grad]


@pytest.mark.parametrize("name", SHAPES)
def test_built_in_trains_like_torch_with_the_chosen_feature_width(name):
    program = assert_steps_like_torch(build(name, SHAPES[name], {"features": 11}), SHAPES[name])
    assert program.feature_width == 11
    assert [slot.name for slot in program.head] == ["head.weight", "head.bias"]
    assert not program.batch_statistics


def test_lenet_has_the_published_size():
    assert sum(each.numel() for each in build_model("lenet", (1, 28, 28), 10, {}, seed=0).parameters()) == 44_426


@pytest.mark.parametrize("name", ["lenet", "cnn", "ds-cnn"])
def test_picture_layouts_give_the_same_model(name):
    x = torch.randn(2, 3, 16, 18)
    assert torch.allclose(build(name, (3, 16, 18))(x), build(name, (16, 18, 3))(x.permute(0, 2, 3, 1)), atol=1e-5)
    assert torch.allclose(build(name, (1, 16, 18))(x[:, :1]), build(name, (16, 18))(x[:, 0]), atol=1e-5)


@pytest.mark.parametrize(
    ("source", "shape", "args", "message"),
    [
        ("lenet", (1, 15, 28), {}, "16×16 or more, not 15×28"),
        ("cnn", (64,), {}, "takes pictures"),
        ("cnn1d", (6, 2), {}, "time steps"),
        ("cnn1d", (3, 8, 8), {}, r"\[channels, time\]"),
        ("resnet", (4,), {}, "Use one of mlp, lenet"),
        ("mlp", (4,), {"hiden": [3]}, 'no option "hiden", only hidden, features'),
        ("mlp", (4,), {"hidden": 3}, "a list of positive whole numbers"),
        ("mlp", (4,), {"features": 0}, "a positive whole number"),
        (lambda shape, classes: None, (4,), {}, "returned NoneType"),
        (lambda: None, (4,), {}, r"input_shape=\(4,\), classes=3"),
        (nn.Linear(4, 3), (4,), {}, "a function that builds"),
    ],
)
def test_mistakes_are_explained(source, shape, args, message):
    with pytest.raises(EdgeflError, match=message):
        build(source, shape, args)


def test_seed_alone_decides_the_weights():
    state = torch.get_rng_state()
    assert same_weights(build("mlp"), build("mlp")) and not same_weights(build("mlp"), build("mlp", seed=1))
    assert torch.equal(state, torch.get_rng_state())


def test_file_with_args_and_lazy_layers(tmp_path):
    (tmp_path / "model.py").write_text(
        "from torch import nn\n"
        "def build(input_shape, classes, width): return nn.Sequential(nn.LazyLinear(width), nn.LazyLinear(classes))\n"
    )
    module = build(f"{tmp_path}/model.py:build", args={"width": 7})
    assert [list(each.shape) for each in module.parameters()] == [[7, 4], [7], [3, 7], [3]]


def tied(shape, classes):
    shared = nn.Linear(4, 4)
    return nn.Sequential(shared, nn.BatchNorm1d(4, affine=False), shared, nn.Sequential(nn.Linear(4, classes)))


def test_starting_weights_load_with_tied_ones_saved_once(tmp_path):
    saved = build(tied, seed=5)
    safetensors.torch.save_model(saved, tmp_path / "w.safetensors")
    assert same_weights(build(tied, weights=tmp_path / "w.safetensors"), saved)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"head.bias": torch.zeros(1)}, r'"head.bias" has the shape \[1\] in the file and \[3\] in the model'),
        ({"head.bias": None}, '"head.bias" is missing'),
        ({"extra": torch.zeros(1)}, '"extra" is not in the model'),
        ({"head.bias": torch.full([3], torch.nan)}, "holds NaN"),
    ],
)
def test_starting_weights_that_do_not_fit_are_named(tmp_path, changes, message):
    tensors = {name: tensor for name, tensor in (build("mlp").state_dict() | changes).items() if tensor is not None}
    safetensors.torch.save_file(tensors, tmp_path / "w.safetensors")
    with pytest.raises(EdgeflError, match=message):
        build("mlp", weights=tmp_path / "w.safetensors")


def test_starting_weights_must_be_a_safetensors_file(tmp_path):
    with pytest.raises(EdgeflError, match="cannot read"):
        build("mlp", weights=tmp_path / "w.pt")
    torch.save(build("mlp").state_dict(), tmp_path / "w.pt")
    with pytest.raises(EdgeflError, match="not a safetensors file"):
        build("mlp", weights=tmp_path / "w.pt")


def test_train_takes_layers_parameters_and_globs():
    module = build("mlp", args={"hidden": [2] * 10}, train=["dense1", "dense[23].bias", "he*"])
    assert trained_names(module) == [
        "dense1.weight",
        "dense1.bias",
        "dense2.bias",
        "dense3.bias",
        "head.weight",
        "head.bias",
    ]
    with pytest.raises(EdgeflError, match=r'"fc" names no layer with weights\. There are: dense1, head'):
        build("mlp", train=["fc"])


def test_frozen_batch_norm_without_parameters_evaluates_too():
    module = build(tied, train=["3"])
    assert trained_names(module) == ["3.0.weight", "3.0.bias"]
    assert compile_model(module, (4,), CLASSES).buffers == ()
    assert len(compile_model(build(tied, train=["1", "3"]), (4,), CLASSES).buffers) == 3
