"""Random chains of views and of sliding windows, which no hand-picked case covers."""

import math
import random

import pytest
import torch
from torch import nn

from tests.support.training import Net, assert_steps_like_torch, with_head

SEEDS = range(12)


def random_view(chance, shape):
    """A step that keeps the batch first."""
    axes = chance.sample(range(1, len(shape) + 1), len(shape))
    size, split = math.prod(shape), []
    while size > 1:
        split.append(chance.choice([n for n in range(1, size + 1) if size % n == 0 and (n > 1 or len(split) < 3)]))
        size //= split[-1]
    back, ramp = axes[0], torch.linspace(0.5, 1, shape[-1])
    return chance.choice(
        [
            lambda _, x: x.permute(0, *axes),
            lambda _, x: x.reshape(len(x), *split[:3], -1),
            lambda _, x: x.movedim(0, back).contiguous().tanh().movedim(back, 0),
            lambda _, x: x.mean(back, keepdim=True).expand_as(x).reshape(len(x), *split[:3], -1),
            lambda _, x: x * ramp - x.amax(back, keepdim=True),
            lambda _, x: torch.cat([x, x.flip(back)], back).narrow(back, 1, x.shape[back]),
        ]
    )


@pytest.mark.parametrize("seed", SEEDS)
def test_views(seed):
    torch.manual_seed(seed)
    chance, layers = random.Random(seed), nn.Sequential(nn.Conv2d(2, 4, 2))
    for _ in range(6):
        layers.append(Net(random_view(chance, layers(torch.zeros(1, 2, 4, 3)).shape[1:])))
    assert_steps_like_torch(with_head((2, 4, 3), layers), (2, 4, 3), batches=(4, 1))


@pytest.mark.parametrize("seed", SEEDS)
def test_windows(seed):
    torch.manual_seed(seed)
    chance = random.Random(seed)

    def pair(low, high):
        return chance.randint(low, high), chance.randint(low, high)

    shape, kernel = (2, *pair(15, 20)), pair(1, 3)
    convolution = nn.Conv2d(4, 4, pair(1, 4), pair(1, 3), pair(0, 3), pair(1, 2), groups=chance.choice([1, 2, 4]))
    stride, padding = chance.choice([(kernel, 0), (pair(1, 3), [size // 2 for size in kernel])])
    pool = chance.choice([nn.MaxPool2d, nn.AvgPool2d])(kernel, stride, padding, ceil_mode=chance.random() < 0.5)
    layers = nn.Conv2d(2, 4, 1), nn.Tanh(), convolution, pool, nn.Tanh()
    assert_steps_like_torch(with_head(shape, *layers), shape, batches=(4, 1))
