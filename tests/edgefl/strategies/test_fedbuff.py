import numpy as np
import pytest

import edgefl
from edgefl.strategies.fedbuff import FedBuff
from tests.edgefl.coordinator.test_resume import interrupt_before_saving
from tests.support.fleets import metrics
from tests.support.mishaps import tamper
from tests.support.toy import assert_close, blobs, keep_away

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


def test_a_device_that_has_left_stops_steering(toy, monkeypatch):
    x, y = toy.devices["c"]
    toy.devices = {"good": blobs([20, 20, 20]), "bad": (x.repeat(5, 1), (y.repeat(5) + 1) % 3)}
    job, leave = toy.job(FEDBUFF, "rounds=60"), lambda line: line["round"] == 10 and keep_away(monkeypatch, "bad")
    run = edgefl.simulate(job, out=toy.folder / "run", model=toy.model, workers=1, report=False, on_round=leave).folder
    x, y = blobs([50, 50, 50], seed=9)
    assert (toy.loaded(run)(x).argmax(1) == y).float().mean() > 0.9


def test_a_device_that_has_come_back_before_is_remembered_for_longer(toy, monkeypatch):
    """Away for rounds 3 to 12, and again from round 15."""
    counted, change = {}, FedBuff._change
    monkeypatch.setattr(
        FedBuff, "_change", lambda *given: counted.update({len(counted) + 1: "c" in given[2]}) or change(*given)
    )
    with monkeypatch.context() as patch:
        moves = {2: lambda: keep_away(patch, "c"), 12: patch.undo, 14: lambda: keep_away(patch, "c")}
        job = toy.job(FEDBUFF, "rounds=40", "strategy.buffer=3", "strategy.forget_after=3")
        options = {"workers": 1, "report": False, "on_round": lambda line: moves.get(line["round"], bool)()}
        edgefl.simulate(job, out=toy.folder / "run", model=toy.model, **options)
    assert [round_ for round_, counts in counted.items() if not counts] == [*range(6, 13), *range(37, 41)]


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
