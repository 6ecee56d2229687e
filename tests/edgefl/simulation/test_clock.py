import pytest

from edgefl import EdgeflError
from tests.support.fleets import metrics
from tests.support.toy import Toy

ONE_A_SECOND = ("clock.samples_per_second=1", "clock.latency=0")  # a, b and c then take 24, 40 and 62 seconds


def clocks(run):
    return [line["clock"] for line in metrics(run)]


def test_a_round_takes_as_long_as_its_slowest_device_also_after_a_resume(tmp_path):
    toy, slow = Toy(tmp_path), 'clock.groups=[{devices = ["a"], slowdown = 3}]'
    assert clocks(toy.run(*ONE_A_SECOND)) == [62, 124, 186]
    assert clocks(toy.run(*ONE_A_SECOND, slow, out=toy.run(*ONE_A_SECOND, slow, "rounds=1"))) == [72, 144, 216]


def test_every_spaces_the_rounds(tmp_path):
    assert clocks(Toy(tmp_path).run(*ONE_A_SECOND, "fleet.every=10m")) == [62, 662, 1262]


def test_a_device_that_is_too_slow_takes_fewer_steps(tmp_path):
    run = Toy(tmp_path).run(*ONE_A_SECOND, 'clock.groups=[{devices = ["b"], slowdown = 5}]')
    assert {line["steps"] for line in metrics(run, "devices.jsonl") if line["device"] == "b"} == {2}


def test_devices_train_only_in_their_hours(tmp_path):
    shifts = 'clock.groups=[{devices = ["a"], hours = [22, 6]}, {devices = ["b", "c"], hours = [9, 17]}]'
    run = Toy(tmp_path).run(shifts, "fleet.every=4h", "rounds=6")
    assert [int(clock // 3600) for clock in clocks(run)] == [0, 4, 9, 13, 22, 26]
    assert "".join(line["device"] for line in metrics(run, "devices.jsonl")) == "aabcbcaa"


def test_a_quorum_that_is_never_online_together_is_an_error(tmp_path):
    shifts = 'clock.groups=[{devices = ["a"], hours = [0, 6]}, {devices = ["b"], hours = [9, 17]}]'
    with pytest.raises(EdgeflError, match=r"fleet\.min_updates is 3"):
        Toy(tmp_path).run(shifts, "fleet.min_updates=3")
