"""`strategy.personalize`: each device goes on from the final model, on its own data alone."""

from dataclasses import dataclass, replace

from edgefl.fleet.packing import Packer
from edgefl.fleet.requests import Blobs, Confirmed, TrainPersonal
from edgefl.strategies import Fleet, Model, Outcome
from edgefl_broker.protocol.capabilities import Capability
from edgefl_broker.protocol.tasks import Kind, Task
from edgefl_broker.protocol.training import TrainingConfig


@dataclass(frozen=True, eq=False)
class Personalize(Confirmed):
    KIND, summed = Kind.TRAIN, False  # nothing of it leaves the device

    model: Model
    config: TrainingConfig

    def pack(self, packer: Packer, config: TrainingConfig) -> tuple[Task, Blobs]:
        return TrainPersonal(self.model).pack(packer, replace(self.config, seed=config.seed))


def personalized(model: Model, fleet: Fleet) -> Outcome:
    """The devices that now have weights of their own. The others, such as those that cannot, keep `model`.

    Call this after the last checkpoint, and roll the tasks back after the hand-over. A run that is taken further then
    personalizes its new model afresh.
    """
    job = fleet.job
    task = Personalize(model, replace(job.config(1), epochs=job.strategy.personalize, label_offset=0.0))
    able = [device for device in fleet.devices if Capability.PERSONAL_MODEL in fleet.members[device].capabilities]
    done = sorted(fleet.ask(dict.fromkeys(able, task)))
    return Outcome((model,), assigned=dict.fromkeys(done, 0), own_weights=True)
