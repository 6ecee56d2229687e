"""A device and its tasks, without a coordinator."""

import functools

import numpy as np
import torch
from torch import nn

from edgefl.compiler import compile_model, read_values
from edgefl_broker.protocol.replies import Section
from edgefl_broker.protocol.tasks import BlobName, Kind, Role, Task
from edgefl_broker.protocol.training import TrainingConfig
from edgefl_broker.protocol.wire import pack_names
from edgefl_device.codecs import codec_with, expanded
from edgefl_device.data import ReaderSettings
from edgefl_device.engines.runtime import Runtime
from edgefl_device.storage.state import State
from edgefl_device.support.payloads import to_bytes
from edgefl_device.tasks.local import LocalData
from edgefl_device.tasks.work import Work
from tests.support.training import CLASSES, random_samples

SHAPE, WIDTH = (12,), 24
RECIPE = TrainingConfig(seed=5, epochs=2, batch_size=8, learning_rate=0.1)


class Model:
    def __init__(self, batch_norm, cached_features):
        torch.manual_seed(0)
        middle = nn.BatchNorm1d(WIDTH) if batch_norm else nn.Identity()
        self.module = nn.Sequential(nn.Linear(*SHAPE, WIDTH), middle, nn.Tanh(), nn.Linear(WIDTH, CLASSES))
        self.program = compile_model(self.module, SHAPE, CLASSES, cached_features=cached_features)
        self.values = read_values(self.program, self.module, 0, 1)

    def task(self, kind=Kind.TRAIN, *, control=None, config=RECIPE, **fields):
        """A task and its blobs."""
        blobs = {
            Role.CLASSES: pack_names(("a", "b", "c")),
            Role.PROGRAM: self.program.data,
            Role.CONSTANTS: to_bytes(self.values.constants),
            Role.MODEL: to_bytes(self.values.weights) + to_bytes(self.values.buffers),
        }
        if control is not None:
            blobs[Role.CONTROL] = to_bytes(control)
        names = {role: BlobName.of(data) for role, data in blobs.items()}
        return Task(kind=kind, config=config, blobs=names, **fields), blobs

    def perform(self, kind=Kind.TRAIN, *, samples=None, state=None, stop=None, budget=None, runtime=None, **fields):
        data = LocalData(random_samples(30, SHAPE) if samples is None else samples, ReaderSettings(), key="own")
        work = Work(*self.task(kind, **fields), state or State(), data, runtime or Runtime(), stop, budget)
        return work.perform()

    def vector(self, reply, section=Section.UPDATE):
        assert Section.ERROR not in reply.sections, error(reply)
        return np.array(expanded(codec_with(reply.codec).decode(reply.sections[section], self.program.weight_count)))


@functools.cache
def model(*, batch_norm=False, cached_features=False):
    return Model(batch_norm, cached_features)


def error(reply):
    return bytes(reply.sections[Section.ERROR]).decode()
