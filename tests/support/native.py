"""Models for the native engine, and its comparison with torch."""

import copy

import numpy as np
import torch
from torch import nn

from edgefl.compiler import compile_model, read_values
from edgefl_broker.protocol.training import TrainingConfig
from edgefl_device.engines import choose_engine
from tests.support.training import CLASSES, Net, assert_same_state, random_samples, torch_training, with_head

ACTIVATIONS = [nn.ReLU, nn.ReLU, nn.ReLU6, nn.LeakyReLU, nn.ELU, nn.Tanh, nn.Sigmoid, nn.SiLU, nn.GELU, nn.Hardswish]


def native(program, **options):
    return choose_engine(program, engine="native", **options).engine


def assert_native_like_torch(module, shape, batch=7, threads=1):
    """Two steps, the second on a short batch, and then evaluation."""
    program = compile_model(module, shape, CLASSES)
    engine, values = native(program, threads=threads), read_values(program, module, 0, 1)
    data, config = (
        random_samples(2 * batch - 2, shape),
        TrainingConfig(batch_size=batch, learning_rate=0.1, momentum=0.9),
    )
    trained, (expected, loss) = engine.train(values, data, config), torch_training(module, data, config)
    assert_same_state(program, module, trained.values, expected)
    np.testing.assert_allclose(trained.loss, loss, atol=1e-5)
    x = data.batch(slice(None))
    scores = expected.eval()(torch.from_numpy(x)).detach()
    np.testing.assert_allclose(engine.forward(trained.values, x)[0], scores, rtol=1e-5, atol=2e-5)


def random_model(seed):
    """Convolutions, norms, pooling, activations and residual blocks in one or two dimensions, then dense layers."""
    random = np.random.default_rng(seed)
    torch.manual_seed(seed)

    def pick(*choices):
        return choices[random.integers(len(choices))]

    flat = seed % 3 == 0
    conv, batch_norm = (nn.Conv1d, nn.BatchNorm1d) if flat else (nn.Conv2d, nn.BatchNorm2d)
    max_pool, average = (nn.MaxPool1d, nn.AvgPool1d) if flat else (nn.MaxPool2d, nn.AvgPool2d)
    shape = (pick(1, 3, 6), *([pick(40, 57)] if flat else [pick(12, 17), pick(13, 20)]))
    layers = []

    def now():
        return copy.deepcopy(nn.Sequential(*layers)).eval()(torch.zeros(2, *shape)).shape[1:]

    for _ in range(3):
        channels, *size = now()
        groups = pick(1, 1, pick(*(n for n in range(1, channels + 1) if channels % n == 0)), channels)
        width = groups * pick(1, 1, 2) if groups > 4 else groups * pick(2, 4, 5, 8, 16)
        kernel, dilation = pick(1, 2, 3, 3, 5), pick(1, 1, 2)
        padding = max(pick(0, 1, 2), -(-((kernel - 1) * dilation + 2 - min(size)) // 2))
        layers.append(conv(channels, width, kernel, pick(1, 1, 2), padding, dilation, groups, bias=pick(True, False)))
        norm = pick(None, None, batch_norm(width), nn.GroupNorm(pick(1, groups), width))
        layers += [norm] * (norm is not None) + [pick(*ACTIVATIONS)()]
        if min(now()[1:]) >= 5:
            pools = max_pool(2), max_pool(2), max_pool(3, 2, 1), max_pool(3, 2, ceil_mode=True), average(3, 2, 1)
            layers.append(pick(nn.Identity(), *pools))
        if random.random() < 0.3:
            layers.append(Net(lambda net, x: (x + net.conv(x)).relu(), conv=conv(width, width, 3, padding="same")))
    hidden = pick(7, 16, 40)
    layers += [
        nn.Flatten(),
        nn.Linear(now().numel(), hidden),
        pick(nn.Identity(), nn.LayerNorm(hidden)),
        pick(*ACTIVATIONS)(),
    ]
    layers[0].requires_grad_(pick(True, True, False))
    return with_head(shape, *layers), shape
