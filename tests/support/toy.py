"""A toy fleet, and federated training in plain torch to compare its runs with."""

import itertools
import json
import zlib
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from torch import nn

import edgefl
from edgefl.compiler.models import build_model
from edgefl.job import load_job
from edgefl.simulation.transport import SimulatedTransport
from edgefl_device.support.shuffle import mix, shuffled

WIDTH, CLASSES, RATE = 5, 3, 0.1
SKEWED = {"a": [10, 2, 0], "b": [0, 14, 6], "c": [3, 0, 28]}


def net(shape=(WIDTH,), classes=CLASSES):
    return nn.Sequential(nn.Linear(shape[0], 4), nn.Tanh(), nn.Linear(4, classes))


def blobs(counts, seed=0):
    """Samples around one centre for each class."""
    y = np.repeat(np.arange(len(counts)), counts)
    x = 2 * np.eye(WIDTH)[y] + np.random.default_rng(seed).normal(0, 0.7, (len(y), WIDTH))
    return torch.tensor(x, dtype=torch.float32), torch.tensor(y)


def devices_with(counts):
    return {device: blobs(own, seed) for seed, (device, own) in enumerate(counts.items())}


@dataclass
class Toy:
    folder: Path
    devices: dict = field(default_factory=lambda: devices_with(SKEWED))
    model: object = net
    _runs: object = field(default_factory=itertools.count)

    def job(self, *overrides):
        """Three rounds of two epochs in batches of 8. Nothing is quantized, normalised or held out."""
        x, y = (torch.cat(part).numpy() for part in zip(*self.devices.values(), strict=True))
        group = np.repeat(list(self.devices), [len(own) for _, own in self.devices.values()])
        np.savez(self.folder / "toy.npz", x=x, y=y, group=group)
        keys = {
            "rounds": 3,
            "data": {"source": str(self.folder / "toy.npz"), "normalize": False, "validation": 0},
            "split": {"kind": "group"},
            "training": {"epochs": 2, "batch_size": 8, "learning_rate": RATE},
            "fleet": {"codec": "float32"},
        }
        return load_job(keys, overrides)

    def run(self, *overrides, out=None):
        out = out or self.folder / f"run-{next(self._runs)}"
        return edgefl.simulate(self.job(*overrides), out=out, model=self.model, workers=1, report=False).folder

    def module(self, weights=None):
        module = build_model(self.model, (WIDTH,), CLASSES, {}, seed=0)
        if weights is not None:
            nn.utils.vector_to_parameters(weights.float().clone(), module.parameters())
        return module

    def start(self):
        return flat(self.module().parameters())

    def loaded(self, run, name="weights.safetensors"):
        module = self.module()
        module.load_state_dict(safetensors.torch.load_file(run / name))
        return module

    def weights(self, run, name="weights.safetensors"):
        return flat(self.loaded(run, name).parameters())

    def steps(self, weights, device, round_, *, extra=lambda weights: 0, momentum=0.0):
        """Each local step's change, [steps, weights]. `extra` is added to the gradient."""
        velocity, changes = 0, []
        for x, y in batches(*self.devices[device], device, round_):
            module = self.module(weights)
            gradient = flat(torch.autograd.grad(nn.functional.cross_entropy(module(x), y), [*module.parameters()]))
            velocity = momentum * velocity + gradient + extra(weights)
            changes.append(-RATE * velocity)
            weights = weights + changes[-1]
        return torch.stack(changes)

    def updates(self, weights, round_, **options):
        return {device: self.steps(weights, device, round_, **options).sum(0) for device in self.devices}

    def mean(self, values):
        """Weighted by those devices' sample counts."""
        counts = {device: len(self.devices[device][1]) for device in values}
        return sum(counts[device] * value for device, value in values.items()) / sum(counts.values())


def batches(x, y, device, round_):
    """In the order that docs/internals/protocol.md gives, for the job's seed 0."""
    seed = mix(mix(mix(0) + round_) ^ zlib.crc32(device.encode()))
    for epoch in range(2):
        for positions in torch.tensor(shuffled(len(y), seed, epoch)).split(8):
            yield x[positions], y[positions]


def flat(tensors):
    return torch.cat([tensor.detach().ravel() for tensor in tensors])


def assert_close(actual, expected, tolerance=2e-5):
    np.testing.assert_allclose(np.asarray(actual), np.asarray(expected), rtol=0, atol=tolerance)


def summary(run):
    return json.loads((run / "summary.json").read_text())


def keep_away(patch, device):
    """The device has not joined, until the patch is undone."""
    present = SimulatedTransport.present
    patch.setattr(
        SimulatedTransport, "present", lambda self: {d: one for d, one in present(self).items() if d != device}
    )
