"""BatchNorm's statistics, under every strategy that has a global model."""

import numpy as np
import pytest
import safetensors.torch
import torch
from torch import nn

from edgefl_device.data import from_arrays, hold_out
from tests.support.toy import WIDTH, Toy, assert_close, blobs, net

STRATEGIES = [
    "fedavg",
    "fedavg head=closed-form",
    "fedavg aggregate=clip max_norm=1000",
    "fedprox",
    "scaffold",
    "fednova",
    "fedadam learning_rate=3",
    "bherd",
    "bherd selector=grab base=scaffold",
    "fedconcat clusters=1 head_rounds=2",
    "ifca clusters=1",
    "sharing warm_up_epochs=0",
]


def normed(shape, classes):
    return nn.Sequential(nn.BatchNorm1d(shape[0], momentum=0.5), *net(shape, classes))


@pytest.mark.parametrize("codec", ["int8", "int4"])
@pytest.mark.parametrize("strategy", STRATEGIES)
def test_statistics_are_the_exact_mean_of_the_devices(tmp_path, strategy, codec):
    name, *keys = strategy.split()
    x, y = blobs([8, 8, 8])
    toy = Toy(tmp_path, {"cold": (x * 0.01 - 3, y), "hot": (x * 4 + 50, y)}, normed)
    overrides = [f"strategy.name={name}", *(f"strategy.{key}" for key in keys), "training.batch_size=100"]
    overrides += [f"fleet.codec={codec}", f"fleet.codec_down={codec}"]
    parts = [own for own, _ in toy.devices.values()]
    if name == "sharing":
        shared = blobs([2, 2, 2], seed=9)
        parts = [torch.cat([own, shared[0]]) for own in parts]
        np.savez(tmp_path / "shared.npz", x=shared[0], y=shared[1])
        overrides += [f"strategy.shared={tmp_path / 'shared.npz'}", "strategy.device_share=1"]
    if name == "ifca":
        parts = [own[hold_out(from_arrays(own.numpy(), y.numpy()), 0.25, 0, "sample")[0].rows] for own in parts]
        overrides.append("data.validation=0.25")

    run = toy.run(*overrides)

    tensors = safetensors.torch.load_file(run / f"{'models/cluster-0' if name == 'ifca' else 'weights'}.safetensors")
    module = toy.module()
    module.load_state_dict({key: tensors.get(f"members.0.{key}", tensors.get(key)) for key in module.state_dict()})
    forgotten = 0.5**6  # three rounds of two steps
    total = sum(map(len, parts))
    mean, variance = (sum(len(own) * of(own, 0) for own in parts) / total for of in (torch.mean, torch.var))
    assert_close(module[0].running_mean, (1 - forgotten) * mean, 1e-3)
    assert_close(module[0].running_var, (1 - forgotten) * variance + forgotten * torch.ones(WIDTH), 1e-3)
    assert [(t.dtype, t.shape, t.item()) for key, t in tensors.items() if "tracked" in key] == [(torch.int64, (), 6)]
