"""What a kind of task declares is all that the rest goes by."""

from dataclasses import dataclass
from enum import IntEnum

import pytest

import edgefl
from edgefl.fleet.requests import Request
from edgefl.strategies.fedavg import FedAvg
from edgefl_broker.protocol.tasks import Kind, Task
from edgefl_device.tasks.work import PERFORM
from tests.support.fleets import small_job


def test_each_kind_can_be_performed():
    assert PERFORM.keys() == set(Kind) - {Kind.MASKING}


def test_a_kind_must_declare_its_disclosure():
    with pytest.raises(TypeError, match="disclosure"):

        class Later(IntEnum):
            __new__ = Kind.__new_member__
            SUMS = 7, None, True


@dataclass
class Sums(Request):
    """A request of a summed kind, for which nobody has written a masked sum."""

    KIND, reply_bytes = Kind.CLASS_STATISTICS, 0

    def pack(self, packer, config):
        return Task(kind=Kind.CLASS_STATISTICS), {}

    def read(self, device, task, reply):
        return reply


class Mislabelled(Sums):
    KIND = Kind.EVALUATE


@pytest.mark.parametrize(("kind", "refusal"), [(Sums, "no masked sum takes"), (Mislabelled, "would leave a device")])
def test_a_new_summed_task_never_goes_out_unmasked(kind, refusal, tmp_path, monkeypatch):
    monkeypatch.setattr(FedAvg, "step", lambda _, __, fleet: list(fleet.ask(dict.fromkeys(fleet.devices, kind()))))
    with pytest.raises(edgefl.EdgeflError, match=refusal):
        job = small_job("strategy.name=fedavg", "privacy.secure_aggregation=true")
        edgefl.simulate(job, out=tmp_path, workers=1, report=False)
