"""When an endless job's next round is due, on a made-up clock."""

import math
from types import SimpleNamespace

import pytest

from edgefl.coordinator.pacing import Pacing
from edgefl.coordinator.plan import Plan
from edgefl.coordinator.store.progress import Progress
from edgefl.fleet.claims import SampleCount
from edgefl.job import load_job
from edgefl.strategies.fedavg import FedAvg
from edgefl_broker.protocol.messages import Hello

NOW = 1000.0


def after(round_, gained=10):
    return SimpleNamespace(round=round_, began=NOW, state=None, progress=Progress(gained, {}, measures=round_ - gained))


def resting(*overrides, arrived=500):
    """After round 40 on 1,000 samples. "a" took part in it, and "b" is away."""
    present = {"a": Hello(arrived=arrived)}
    run = SimpleNamespace(
        has_orders=lambda saved: False,
        plan=Plan(load_job({"rounds": "forever", "strategy": {"name": "fedavg"}}, overrides), FedAvg(), None),
        transport=SimpleNamespace(now=lambda: NOW, present=lambda: present),
        fleet=SimpleNamespace(members=dict.fromkeys("ab")),
        tasks=SimpleNamespace(state=SimpleNamespace(claims=dict.fromkeys("ab", SampleCount(500)))),
    )
    pacing = Pacing(run)
    pacing.begin(after(39))
    return pacing, present


@pytest.mark.parametrize(
    ("new", "wait", "trains_on"), [(0, math.inf, False), (1, 60, False), (10, 0, False), (100, 0, True)]
)
def test_the_more_new_samples_the_sooner_and_the_longer_it_trains(new, wait, trains_on):
    pacing, present = resting()
    present["a"] = Hello(arrived=500 + new)
    assert (pacing.due(after(40)) - NOW, pacing.begin(after(40))) == (wait, trains_on)


def test_it_goes_on_while_it_gains_and_up_to_a_hand_over():
    assert resting()[0].due(after(40, gained=20)) == NOW
    assert resting("fleet.publish_every=7")[0].due(after(40)) == NOW


def test_a_device_that_cannot_tell_gets_a_round_a_minute_and_every_keeps_its_time():
    assert resting(arrived=None)[0].due(after(40)) == NOW + 60
    assert resting("fleet.every=5")[0].due(after(40)) == NOW + 5


@pytest.mark.parametrize("device", ["b", "new"])
def test_a_device_that_the_model_has_not_learnt_from_wakes_it_once(device):
    pacing, present = resting()
    present[device] = Hello(arrived=500)
    assert (pacing.due(after(40)), pacing.begin(after(40))) == (NOW, True)
    assert pacing.due(after(41)) == math.inf


def test_a_member_that_only_restarts_does_not():
    pacing, present = resting()
    present["a"] = Hello(arrived=500, boot=2)
    assert pacing.due(after(40)) == math.inf
