"""What a module does beyond mapping samples to one tensor of scores."""

import itertools
import random
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

from edgefl.compiler import compile_model, raw_channels, read_values, state_dict
from edgefl_broker.errors import EdgeflError
from edgefl_broker.protocol.training import TrainingConfig
from edgefl_device.data import Samples
from edgefl_device.engines import OnnxEngine
from tests.support.training import CLASSES, Net, assert_same_state, assert_steps_like_torch, torch_training

SHAPE = (4,)


def layered(function, **layers):
    return nn.Sequential(nn.Linear(4, 4), Net(function, dense=nn.Linear(4, CLASSES), **layers))


def replaces_data(net, x):
    net.dense.weight.data = torch.renorm(net.dense.weight.data, 2, 0, 100.0)  # a cap that fresh weights do not reach
    return net.dense(x)


def clamps_in_training(net, x):
    if net.training:
        with torch.no_grad():
            net.dense.weight.clamp_(-9, 9)
    return net.dense(x)


def clamps_data(net, x):
    net.dense.bias.data.clamp_(-9, 9)
    return net.dense(x)


@pytest.mark.parametrize("function", [replaces_data, clamps_in_training, clamps_data])
def test_layer_that_changes_its_weights_in_forward_is_refused(function):
    with pytest.raises(EdgeflError, match=r'Layer "1\.dense" \(Linear\) changes its weight'):
        compile_model(layered(function), SHAPE, CLASSES)


def test_embedding_with_max_norm_is_refused():
    module = Net(lambda net, x: net.table(x.long()).sum(1), table=nn.Embedding(5, CLASSES, max_norm=9.0))
    with pytest.raises(EdgeflError, match=r'Layer "table" \(Embedding\) changes its weight'):
        compile_model(module, SHAPE, CLASSES)


@pytest.mark.parametrize(
    "layer",
    [nn.LogSoftmax(dim=0), Net(lambda _, x: x - x.mean()), Net(lambda _, x: x + torch.arange(50.0)[: len(x), None])],
)
def test_outputs_that_depend_on_the_batch_are_refused(layer):
    with pytest.raises(EdgeflError, match=r'Layer "1" .* depend on the rest of its batch'):
        compile_model(nn.Sequential(nn.Linear(4, CLASSES), layer), SHAPE, CLASSES)


def test_batch_norm_without_running_statistics_gets_a_warning(caplog):
    norm = nn.BatchNorm1d(4, track_running_stats=False)
    assert compile_model(nn.Sequential(norm, nn.Linear(4, CLASSES)), SHAPE, CLASSES).batch_statistics
    assert 'Layer "0" (BatchNorm1d) makes a sample\'s outputs depend on the rest of its batch' in caplog.text


def test_state_that_carries_over_in_evaluation_is_refused():
    def remembers(net, x):
        net.level.add_(1)
        return net.dense(x * net.level)

    module = layered(remembers)
    module[1].register_buffer("level", torch.ones(1))
    with pytest.raises(EdgeflError, match="keeps state in evaluation"):
        compile_model(module, SHAPE, CLASSES)


@pytest.mark.parametrize("draw", [lambda: random.random(), lambda: np.random.rand()])  # noqa: NPY002
def test_pythons_random_numbers_are_refused(draw):
    module = layered(lambda net, x: net.dense(-x if net.training and draw() < 1e-9 else x))
    with pytest.raises(EdgeflError, match="draws random numbers from Python or NumPy"):
        compile_model(module, SHAPE, CLASSES)


def test_another_threads_draw_is_not_blamed_on_the_module():
    calls = itertools.count()

    def interrupted(net, x):
        if next(calls) % 4:
            random.random()
        return net.dense(x)

    assert compile_model(layered(interrupted), SHAPE, CLASSES).head


def test_step_counter_in_python_gets_a_warning(caplog):
    def warms_up(net, x):
        net.steps += 1
        return net.dense(x if net.steps < 1000 else 2 * x)

    compile_model(layered(warms_up, steps=0), SHAPE, CLASSES)
    assert 'Layer "1" (Net) changes "steps" in every call' in caplog.text


def test_gradient_hook_keeps_pruned_weights_pruned():
    module, mask = nn.Sequential(nn.Linear(4, CLASSES)), torch.tensor([1.0, 0, 1, 0])
    module[0].weight.register_hook(lambda gradient: gradient * mask)
    program = compile_model(module, SHAPE, CLASSES)
    trained = OnnxEngine(program).train(read_values(program, module, 0, 1), samples(SHAPE), TrainingConfig())
    moved = state_dict(program, module, trained.values)["0.weight"] != module[0].weight.detach().numpy()
    assert moved.all(axis=0).tolist() == moved.any(axis=0).tolist() == [True, False, True, False]


@dataclass
class Returned:
    hidden: torch.Tensor
    logits: torch.Tensor


@pytest.mark.parametrize(
    "wrap",
    [
        lambda hidden, scores: (hidden, scores),
        lambda hidden, scores: [scores, None, -scores],
        lambda hidden, scores: {"aux": -scores, "logits": scores},
        Returned,
    ],
)
def test_scores_are_found_in_what_the_module_returns(wrap):
    plain = layered(lambda net, x: net.dense(x))
    expected = compile_model(plain, SHAPE, CLASSES)
    assert compile_model(layered(lambda net, x: wrap(x, net.dense(x))), SHAPE, CLASSES).data == expected.data


def test_auxiliary_head_is_frozen_and_not_taken_for_the_head():
    module = layered(lambda net, x: (net.dense(x), net.aux(x)), aux=nn.Linear(4, CLASSES))
    program = compile_model(module, SHAPE, CLASSES)
    assert program.head[0].name == "1.dense.weight" and program.constant("1.aux.weight")


def samples(shape, classes=CLASSES, ids=()):
    generator = np.random.default_rng(0)
    values = generator.standard_normal((6, *shape), np.float32)
    values[:, list(ids)] = generator.integers(1, 9, values.shape)[:, list(ids)]
    return Samples(values=values, rows=np.arange(6), labels=np.arange(6) % classes, classes=tuple("abc"[:classes]))


@pytest.mark.parametrize("ending", [lambda z: z, lambda z: z.squeeze(1), lambda z: z.sigmoid().view(-1)])
def test_one_logit_trains_as_binary_cross_entropy(ending):
    module, data = Net(lambda net, x: ending(net.dense(x)), dense=nn.Linear(4, 1)), samples(SHAPE, 2)
    program = compile_model(module, SHAPE, 2)
    trained = OnnxEngine(program).train(read_values(program, module, 0, 1), data, TrainingConfig(learning_rate=1.0))
    logits = module.dense(torch.from_numpy(data.values))[:, 0]
    F.binary_cross_entropy_with_logits(logits, torch.from_numpy(data.labels).float()).backward()
    torch.optim.SGD(module.parameters(), 1.0).step()
    assert_same_state(program, module, trained.values, module)


@pytest.mark.parametrize(
    ("lookup", "ids"),
    [
        (lambda net, x: net.table(x.long()).mean(1), [0, 1, 2, 3]),
        (lambda net, x: net.table((x[:, 2] - 1).round().int()) + x[:, :3] * x[:, 3:], [2]),
    ],
)
def test_embedding_of_raw_ids_trains_like_torch(lookup, ids):
    module, config = Net(lookup, table=nn.Embedding(9, CLASSES)), TrainingConfig(learning_rate=1.0)
    assert np.flatnonzero(raw_channels(module, SHAPE)).tolist() == ids
    program, data = compile_model(module, SHAPE, CLASSES), samples(SHAPE, ids=ids)
    trained = OnnxEngine(program).train(read_values(program, module, 0, 1), data, config)
    assert_same_state(program, module, trained.values, torch_training(module, data, config)[0])


def test_values_that_the_module_cuts_into_bins_are_no_ids():
    module = Net(lambda net, x: net.table((x * 2 + 4).clamp(0, 8).long()).mean(1), table=nn.Embedding(9, CLASSES))
    assert not raw_channels(module, SHAPE).any()
    assert_steps_like_torch(module, SHAPE)
