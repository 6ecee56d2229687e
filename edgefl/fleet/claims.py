"""Holding the samples that a device claims to its earlier word, since they weigh its update."""

import math
from dataclasses import dataclass

from edgefl.support.tags import stored
from edgefl_broker.protocol.replies import Reply
from edgefl_broker.protocol.training import TrainingConfig

_SLACK = 32  # samples, so that a device that starts with few may grow freely
_CREEP = 1.05  # how fast a jump comes to be believed where the steps can neither bear it out nor refute it


@stored("Claim")
@dataclass(frozen=True)
class SampleCount:
    believed: int
    doubted: int = 0  # a jump that it has claimed since

    @property
    def most(self) -> int:
        return 2 * self.believed + _SLACK

    def after(self, reply: Reply, config: TrainingConfig) -> "SampleCount":
        """A jump is believed if it comes with the steps that so many samples take."""
        if reply.samples <= self.most or reply.steps >= config.epochs * math.ceil(reply.samples / config.batch_size):
            return SampleCount(reply.samples)
        unknowable = self.doubted and reply.steps == config.max_steps
        return SampleCount(math.ceil(_CREEP * self.believed) if unknowable else self.believed, reply.samples)
