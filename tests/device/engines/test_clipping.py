import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils import clip_grad_norm_, parameters_to_vector

from edgefl.compiler import compile_model, read_values
from edgefl_broker.errors import EdgeflError
from edgefl_broker.protocol.training import TrainingConfig
from edgefl_device.engines import OnnxEngine
from edgefl_device.support.shuffle import shuffled
from tests.support.native import native
from tests.support.training import CLASSES, assert_same_state, random_samples, with_head

SHAPE = (2, 6, 6)
DATA = random_samples(23, SHAPE)


@pytest.fixture(scope="module", params=[OnnxEngine, native])
def plain(request):
    torch.manual_seed(0)
    module = with_head(SHAPE, nn.Conv2d(2, 3, 3), nn.MaxPool2d(2), nn.ReLU())
    program = compile_model(module, SHAPE, CLASSES)
    return module, request.param(program), read_values(program, module, 0, 1)


def loss_of(module, data, positions, offsets=0):
    x, y = torch.from_numpy(data.batch(positions)), torch.from_numpy(data.labels[positions])
    return nn.functional.cross_entropy(module(x) + offsets, y)


@pytest.mark.parametrize(("clip", "label_offset"), [(1.5, 0), (0, 0.5), (0.3, 1)])
def test_clipping_and_the_label_offset_equal_torchs(plain, clip, label_offset):
    module, engine, values = plain
    data = replace(DATA, labels=(np.arange(23) < 5).astype(np.intp))
    config = TrainingConfig(batch_size=5, learning_rate=0.1, momentum=0.5, weight_decay=0.1)
    expected, offsets = copy.deepcopy(module), label_offset * torch.tensor([18 / 23, 5 / 23, 1e-8]).log()
    optimizer = torch.optim.SGD(expected.parameters(), 0.1, 0.5, weight_decay=0.1)
    for positions in np.split(shuffled(23, 0, 0), range(5, 23, 5)):
        optimizer.zero_grad()
        loss_of(expected, data, positions, offsets).backward()
        clip_grad_norm_(expected.parameters(), clip or np.inf)
        optimizer.step()
    trained = engine.train(values, data, replace(config, clip=clip, label_offset=label_offset))
    assert_same_state(engine.program, module, trained.values, expected)


def test_a_clipped_sum_shortens_each_samples_own_gradient(plain):
    module, engine, values = plain
    positions = np.array([3, 0, 17, 9, 22, 4])
    each = torch.stack(
        [parameters_to_vector(torch.autograd.grad(loss_of(module, DATA, [p]), module.parameters())) for p in positions]
    )
    clip = float(each.norm(dim=1).median())
    expected = (each * (clip / each.norm(dim=1, keepdim=True)).clamp(max=1)).sum(0)
    np.testing.assert_allclose(engine.clipped_sum(values, DATA, positions, TrainingConfig(), clip), expected, atol=1e-5)
    assert not engine.clipped_sum(values, DATA, positions[:0], TrainingConfig(), clip).any()

    spoilt = replace(DATA, values=DATA.values.copy())
    spoilt.values[1] = np.inf
    with_spoilt = engine.clipped_sum(values, spoilt, np.insert(positions, 2, 1), TrainingConfig(), clip)
    np.testing.assert_allclose(with_spoilt, expected, atol=1e-5)


def test_options_that_a_model_cannot_take_are_refused():
    module = nn.Sequential(nn.Flatten(), nn.Linear(72, CLASSES), nn.BatchNorm1d(CLASSES))
    program = compile_model(module, SHAPE, CLASSES)
    engine, values = OnnxEngine(program), read_values(program, module, 0, 1)
    with pytest.raises(EdgeflError, match="no gradient of its own"):
        engine.clipped_sum(values, DATA, np.arange(3), TrainingConfig(), 1.0)
    with pytest.raises(EdgeflError, match="label_offset needs"):
        engine.train(values, DATA, TrainingConfig(label_offset=1))
