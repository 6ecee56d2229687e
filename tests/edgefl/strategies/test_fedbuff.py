import numpy as np
import pytest

from edgefl.strategies.fedbuff import FedBuff
from tests.edgefl.coordinator.test_resume import interrupt_before_saving
from tests.support.fleets import metrics
from tests.support.mishaps import tamper
from tests.support.toy import assert_close

FEDBUFF = "strategy.name=fedbuff"
SLOW_C = ("clock.latency=0", 'clock.groups=[{devices = ["c"], slowdown = 2}]')  # 24, 40 and 124 ms


@pytest.mark.parametrize("remember", ["true", "false"])
def test_with_everyone_in_the_buffer_it_is_fedavg(toy, remember):
    assert_close(
        toy.weights(toy.run(FEDBUFF, "strategy.buffer=3", f"strategy.remember={remember}")), toy.weights(toy.run())
    )


def test_nobody_waits_for_the_slowest(toy):
    run = toy.run(FEDBUFF, *SLOW_C, "rounds=10")
    ends = sorted((k * takes, device) for device, takes in {"a": 24, "b": 40, "c": 124}.items() for k in range(1, 9))
    assert [round(1000 * line["clock"]) for line in metrics(run)] == [end for end, _ in ends[:10]]
    assert sorted(line["device"] for line in metrics(run, "devices.jsonl")) == sorted(device for _, device in ends[:10])


def test_a_late_update_is_damped_by_its_age(toy):
    start = toy.start()
    first = start + toy.updates(start, 1)["a"]
    expected = first + toy.updates(start, 1)["b"] / np.sqrt(2)
    assert_close(toy.weights(toy.run(FEDBUFF, *SLOW_C, "rounds=2", "strategy.remember=false")), expected)


def test_a_remembered_update_fades_as_the_model_goes_its_way(toy):
    start = toy.start()
    updates = toy.updates(start, 1)
    first = start + updates["a"]
    now = {device: updates[device] - FedBuff.fading * (first - start) for device in "ab"}
    assert_close(toy.weights(toy.run(FEDBUFF, *SLOW_C, "rounds=2")), first + toy.mean(now))


def test_after_a_kill_no_update_counts_twice(toy, monkeypatch):
    run, keys = toy.folder / "run", (FEDBUFF, *SLOW_C, "rounds=12", "fleet.codec=int4")
    interrupt_before_saving(monkeypatch, 6)
    with pytest.raises(KeyboardInterrupt):
        toy.run(*keys, out=run)
    before = [line["device"] for line in metrics(run, "devices.jsonl")]
    tasks = tamper(monkeypatch, lambda device, task, reply: reply)
    toy.run(*keys, out=run)
    lines = metrics(run, "devices.jsonl")
    assert [line["round"] for line in lines] == list(range(1, 13))
    assert [line["device"] for line in lines[:5]] == before[:5]
    for device in "ab":  # each goes on from its last task that counted, and then from one task to the next
        trained = [task for task in tasks[device] if task.config.epochs == 2]
        assert trained[0].round == 6
        assert trained[0].after == trained[0].saved != 0
        assert [task.after for task in trained[1:]] == [task.id for task in trained[:-1]]
