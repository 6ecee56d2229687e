"""Handing over a model while the job goes on."""

from dataclasses import dataclass, replace

from edgefl.fleet.packing import Packer
from edgefl.fleet.requests import Blobs, KeepModel
from edgefl_broker.protocol.blob_index import ROUTES_TO_MODEL
from edgefl_broker.protocol.tasks import Role, Task
from edgefl_broker.protocol.training import TrainingConfig


@dataclass(frozen=True, eq=False, kw_only=True)
class KeepInterim(KeepModel):
    """Its `parts` lack the weights too. A device holds those from its other tasks, so they travel only once."""

    round: int  # the model's own

    def pack(self, packer: Packer, config: TrainingConfig) -> tuple[Task, Blobs]:
        task, blobs = super().pack(packer, config)
        if self.parts is not None:
            wanted = {Role.MODEL, *ROUTES_TO_MODEL}
            blobs |= {role: blob for role, blob in packer.model(self.model).items() if role in wanted}
        return replace(task, lineage=self.round), blobs
