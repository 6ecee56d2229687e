"""One device never holds up the fleet, fails its run or outweighs it."""

from dataclasses import replace

import numpy as np
import pytest

import edgefl
from edgefl import EdgeflError
from edgefl.fleet.claims import SampleCount
from edgefl.simulation.transport import SimulatedTransport
from edgefl_broker.protocol.replies import Remark, Reply
from edgefl_broker.protocol.tasks import Kind
from edgefl_broker.protocol.training import TrainingConfig
from tests.support.fleets import metrics
from tests.support.mishaps import broken, rounds_trained, tamper
from tests.support.toy import keep_away, summary


def test_a_stuck_device_costs_under_a_tenth_of_a_hundred_rounds_their_timeout(toy, monkeypatch):
    tasks = tamper(monkeypatch, lambda device, task, reply: None if device == "b" and task.round else reply)
    run = toy.run("rounds=100", "data.validation=0.2", "training.epochs=1")
    waited = [task.round for task in tasks["b"] if task.round]
    assert waited == [1, 2, 5, 10, 19, 36, 69, 100]  # the last is the offer of the final model
    status = edgefl.read_status(run)["devices"]["b"]
    assert status["state"] == "resting"
    assert "no reply in time" in status["reason"]
    assert "no reply in time" in edgefl.write_report(run).read_text()


def test_a_device_that_recovers_starts_with_a_clean_slate(toy, monkeypatch):
    failing = {1, 2, 7}
    tasks = tamper(monkeypatch, lambda d, task, reply: broken(reply) if d == "b" and task.round in failing else reply)
    toy.run("rounds=9")
    assert rounds_trained(tasks["b"]) == [1, 2, 5, 6, 7, 8, 9]


def test_a_device_that_only_fails_to_evaluate_is_rested_too(toy, monkeypatch):
    tasks = tamper(monkeypatch, lambda d, task, reply: None if (d, task.kind) == ("b", Kind.EVALUATE) else reply)
    toy.run("rounds=9", "data.validation=0.2")
    assert rounds_trained(tasks["b"]) == [1, 2, 5]


@pytest.mark.parametrize("remarks", [Remark.OWN_FAULT, Remark(0)])
def test_a_broken_device_is_passed_over_by_another_draw(toy, monkeypatch, remarks):
    tasks = tamper(monkeypatch, lambda d, task, r: broken(r, remarks=remarks) if d == "a" and task.round else r)
    run = toy.run("rounds=12", "fleet.fraction=0.3")
    assert rounds_trained(tasks["a"])
    assert [line["devices"] for line in metrics(run)] == [1] * 12


def test_a_device_that_the_round_cannot_do_without_is_waited_for(toy, monkeypatch):
    def pause(transport, seconds):
        transport._clock.now += seconds
        return True

    monkeypatch.setattr(SimulatedTransport, "pause", pause)
    tasks = tamper(monkeypatch, lambda d, t, r: broken(r) if d == "a" and 0 < len(rounds_trained(tasks[d])) < 9 else r)
    run = toy.run("fleet.min_updates=3")
    assert rounds_trained(tasks["a"]) == [1] * 9 + [2, 3]
    assert [line["devices"] for line in metrics(run)] == [3, 3, 3]


def test_a_fault_of_the_job_fails_the_run_even_where_waiting_is_possible(toy, monkeypatch):
    monkeypatch.setattr(SimulatedTransport, "pause", lambda transport, seconds: not seconds)
    tamper(monkeypatch, lambda d, task, r: broken(r, "training diverged", Remark(0)) if task.round == 2 else r)
    with pytest.raises(EdgeflError, match=r"Round 2 failed.*diverged"):
        toy.run()


def test_an_absent_device_is_named_in_the_status_and_beside_the_score(toy, monkeypatch):
    run = toy.run("data.validation=0.3")
    keep_away(monkeypatch, "c")
    toy.run("data.validation=0.3", "rounds=4", out=run)
    assert edgefl.read_status(run)["devices"]["c"]["state"] == "absent"
    assert "2 of 3 devices" in summary(run)["score"]
    assert "2 of 3 devices" in edgefl.write_report(run).read_text()


def test_a_sudden_claim_of_many_samples_is_named_and_bounded(toy, monkeypatch, caplog):
    tamper(monkeypatch, lambda d, task, r: replace(r, samples=999_999) if d == "a" and task.round > 1 else r)
    run = toy.run("rounds=30")
    weights = [line["samples"] for line in metrics(run, "devices.jsonl") if line["device"] == "a"]
    assert weights == [12] + [2 * 12 + 32] * 29
    assert caplog.text.count("a: it claims far more samples") == 1
    assert "999,999" in edgefl.read_status(run)["devices"]["a"]["notes"][0]


def weights_of(claims, steps, config):
    claim, weights = SampleCount(300), []
    for samples in claims:
        claim = claim.after(Reply(samples=samples, steps=steps(samples)), config)
        weights.append(min(samples, claim.most))
    return weights


def test_data_that_really_grows_still_counts():
    def steps(samples):
        return -(-samples // 32)

    assert weights_of([500, 900, 1700], steps, TrainingConfig()) == [500, 900, 1700]
    assert weights_of([3000, 3010, 3020], steps, TrainingConfig()) == [3000, 3010, 3020]
    one_step = weights_of([3000] * 40, lambda _: 1, TrainingConfig(max_steps=1))
    assert (one_step[0], one_step[-1]) == (632, 3000)
    assert (np.diff(one_step) >= 0).all()
