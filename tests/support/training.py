"""Training in plain torch, as the reference for the compiler and the engine."""

import copy
from dataclasses import replace

import numpy as np
import torch
from torch import nn

from edgefl.compiler import compile_model, read_values, state_dict
from edgefl_broker.protocol.training import Optimizer, TrainingConfig
from edgefl_device.data.samples import Samples
from edgefl_device.engines import OnnxEngine
from edgefl_device.support.shuffle import shuffled

CLASSES = 3


class Net(nn.Module):
    """A module from a function of (its layers, x)."""

    def __init__(self, function, **layers):
        super().__init__()
        self.function = function
        for name, layer in layers.items():
            setattr(self, name, layer)

    def forward(self, x):
        return self.function(self, x)


def with_head(shape, *layers):
    """The layers, flattened into a last Linear."""
    body = nn.Sequential(*layers, nn.Flatten())
    width = copy.deepcopy(body).eval()(torch.zeros(2, *shape)).shape[1]
    return body.append(nn.Linear(width, CLASSES))


def random_samples(count, shape, seed=0):
    random = np.random.default_rng(seed)
    values = random.standard_normal((count, *shape), np.float32)
    return Samples(values=values, rows=np.arange(count), labels=np.arange(count) % CLASSES, classes=("a", "b", "c"))


def torch_training(module, data, config, extra_loss=lambda module, x, y: 0):
    """A trained copy of the module, left in whatever modes its layers had, and its mean loss."""
    module, total = copy.deepcopy(module), 0.0
    weights = [parameter for parameter in module.parameters() if parameter.requires_grad]
    if config.optimizer == Optimizer.ADAM:
        optimizer = torch.optim.Adam(weights, config.learning_rate, weight_decay=config.weight_decay)
    else:
        optimizer = torch.optim.SGD(weights, config.learning_rate, config.momentum, weight_decay=config.weight_decay)
    for epoch in range(config.epochs):
        order = shuffled(len(data), config.seed, epoch)
        for positions in np.split(order, range(config.batch_size, len(order), config.batch_size)):
            x, y = torch.from_numpy(data.batch(positions)), torch.from_numpy(data.labels[positions])
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(module(x), y) + extra_loss(module, x, y)
            loss.backward()
            optimizer.step()
            total += loss.item() * len(y)
    return module, total / (config.epochs * len(data))


def assert_same_state(program, module, values, expected, tolerance=1e-5):
    actual = state_dict(program, module, values)
    assert actual.keys() == expected.state_dict().keys()
    for name, tensor in expected.state_dict().items():
        np.testing.assert_allclose(actual[name], tensor.numpy(), rtol=0, atol=tolerance, err_msg=name)


def assert_steps_like_torch(module, shape, batches=(7, 1)):
    """A step on each training graph, at rate 1 so that the tolerance holds for the gradient; then each forward one."""
    whole = compile_model(module, shape, CLASSES)
    values = read_values(whole, module, 0, 1)
    for batch in batches:
        data, config = random_samples(batch, shape), TrainingConfig(batch_size=batch, learning_rate=1.0)
        expected, loss = torch_training(module, data, config)
        for name in whole.graphs.keys() & {"gradient", "gradient_cpu"}:
            engine = OnnxEngine(whole)
            engine.training_graph = whole.graphs[name]
            trained = engine.train(values, data, config)
            assert_same_state(whole, module, trained.values, expected)
            np.testing.assert_allclose(trained.loss, loss, atol=1e-5)
        x = data.batch(slice(None))
        scores = copy.deepcopy(module).eval()(torch.from_numpy(x)).detach()
        for name in whole.graphs.keys() & {"forward", "forward_cpu"}:
            engine = OnnxEngine(replace(whole, graphs={"forward": whole.graphs[name]}))
            np.testing.assert_allclose(engine.forward(values, x)[0], scores, rtol=0, atol=1e-5)
    return whole
