"""What the default learner asks for under differential privacy. `edgefl_device.privacy.bounded` has the vectors."""

from dataclasses import KW_ONLY, dataclass

import numpy as np

from edgefl.fleet.model import Model
from edgefl.fleet.packing import Packer
from edgefl.fleet.requests import Blobs, Request, flags, optional
from edgefl.fleet.schema import Schema
from edgefl_broker.errors import ProtocolError
from edgefl_broker.protocol.replies import Reply
from edgefl_broker.protocol.tasks import Kind, Task
from edgefl_broker.protocol.training import TrainingConfig
from edgefl_device.objectives.feature_sums import Doubles
from edgefl_device.support.payloads import Floats

PASSES = 3  # to find the channels' scale, and as many for the features'
OF_CHANNELS, OF_FEATURES = 0.03, 0.04  # the share of the budget that each pass takes


@dataclass(frozen=True, eq=False)
class NoisyTotal:
    vector: Doubles
    deviation: float  # of the noise in each value
    devices: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class NoisyRequest(Request[NoisyTotal]):
    """One answer stands for all the devices. Shares of the budget are those of 1 / noise², which add up."""

    KIND, summed, reply_bytes = Kind.DESCRIBE, True, 0

    name: str
    share: float
    schema: Schema
    _: KW_ONLY
    bins: Floats | None = None  # for histograms of each channel, or of all together
    targets: bool = False  # and then of each target
    model: Model | None = None
    feature_scale: Floats | None = None  # for the moments of that model's features

    @property
    def size(self) -> int:
        if self.model:
            return 1 + 2 * self.model.program.feature_width
        return 0 if self.bins is None else len(self.bins) + self.bins.size

    def pack(self, packer: Packer, config: TrainingConfig) -> tuple[Task, Blobs]:
        bins = None if self.bins is None else np.append(len(self.bins), self.bins)
        blobs = packer.schema(self.schema) | optional(packer, bins=bins, feature_scale=self.feature_scale)
        task = Task(kind=self.KIND, options=flags(summed=True, target_sums=self.targets))
        return task, blobs | (packer.model(self.model) if self.model else {})

    def read(self, device: str, task: Task, reply: Reply) -> NoisyTotal:
        raise ProtocolError("noisy sums need privacy.epsilon")


@dataclass(frozen=True, eq=False)
class NoisyFeatureSums(NoisyRequest):
    """Of the samples that no earlier such sum has held."""

    KIND = Kind.FEATURE_SUMS

    @property
    def size(self) -> int:
        width = self.model.program.feature_width + 1 if self.model else 0
        return 1 + width * self.schema.outputs + width * (width + 1) // 2
