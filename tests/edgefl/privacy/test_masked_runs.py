"""Simulated runs under secure aggregation."""

import itertools
import json

import numpy as np
import pytest
from torch import nn

from edgefl import EdgeflError
from edgefl.coordinator.store.folder import RunFolder
from edgefl.privacy.journal import Journal
from edgefl.simulation.transport import SimulatedTransport
from edgefl.strategies import soap
from edgefl_broker.protocol.replies import Reply, Section
from edgefl_broker.protocol.tasks import Kind, Role
from edgefl_device.privacy.steps import Share, Start, Unmask, Upload, decode
from tests.support.fleets import metrics, weights
from tests.support.mishaps import tamper
from tests.support.toy import WIDTH, Toy, assert_close, devices_with, summary

MASKED = "privacy.secure_aggregation=true"
SIX = {"a": [10, 2, 0], "b": [0, 14, 6], "c": [3, 0, 28], "d": [9, 9, 9], "e": [40, 1, 1], "f": [0, 5, 5]}


class Killed(BaseException):
    pass


@pytest.fixture
def toy(tmp_path):
    return Toy(tmp_path, devices_with(SIX))


def watch(monkeypatch, arrives):
    """`arrives(device, task, step)` says whether a reply gets through, after the device has done the work."""
    collect = SimulatedTransport._collect

    def watched(transport, one):
        task, reply = one.order.task, collect(transport, one)
        step = decode(one.order.blobs[task.blobs[Role.MASKING].digest]()) if Role.MASKING in task.blobs else None
        return reply if arrives(one.order.device, task, step) else None

    monkeypatch.setattr(SimulatedTransport, "_collect", watched)


@pytest.mark.parametrize(
    "keys",
    [
        "name=fedavg head=closed-form",
        "name=fedprox mu=0.1",
        "name=scaffold",
        "name=fednova",
        "name=fedadam",
        "name=sharing warm_up_epochs=1",
        "name=bherd base=fednova",
    ],
)
def test_a_strategy_that_needs_only_sums_gives_the_same_model_masked(toy, keys, monkeypatch):
    keys = [f"strategy.{key}" for key in keys.split()]
    plain, sections = weights(toy.run(*keys)), set()
    tamper(monkeypatch, lambda device, task, reply: sections.update(reply.sections if task.round else ()) or reply)
    assert_close(weights(toy.run(*keys, MASKED)), plain, 2e-3 if "closed" in keys[-1] else 2e-5)
    assert sections == {Section.MASKING}


def test_soap_gets_the_same_gradient_masked(toy, monkeypatch):
    gradients, preconditioned = [], soap.preconditioned
    monkeypatch.setattr(soap, "preconditioned", lambda *given: gradients.append(given[0]) or preconditioned(*given))
    for masks in ([], [MASKED]):
        toy.run("strategy.name=soap", "rounds=1", *masks)
    assert_close(*gradients, 1e-6)


def test_prototypes_are_the_same_masked(toy, monkeypatch):
    keys, sections = ("strategy.name=fedproto", "strategy.prototype_weight=0.1", "data.validation=0.25"), set()
    plain = summary(toy.run(*keys))["details"]["prototypes"]
    tamper(monkeypatch, lambda device, task, reply: sections.update(reply.sections) or reply)
    assert_close(summary(toy.run(*keys, MASKED))["details"]["prototypes"], plain)
    assert not sections & {Section.CLASS_MEANS, Section.HELD_CLASSES}


def test_running_statistics_are_masked_too_and_keep_their_precision(toy):
    toy.model = lambda shape, classes: nn.Sequential(nn.Linear(WIDTH, 4), nn.BatchNorm1d(4), nn.Linear(4, classes))
    keys = ("rounds=1", "training.batch_size=100")
    masked = weights(toy.run(*keys, MASKED, "fleet.codec=int8"))
    assert_close(masked, weights(toy.run(*keys)), 1e-4)


@pytest.mark.parametrize("rate", [1e-4, 0.1, 3000])
def test_sixteen_bits_clip_no_update_whatever_its_size(toy, rate):
    keys = ("rounds=1", "training.epochs=1", "training.batch_size=100", f"training.learning_rate={rate}")
    plain, masked = (toy.weights(toy.run(*keys, *more)) - toy.start() for more in ([], [MASKED, "fleet.codec=int8"]))
    assert_close(masked, plain, 2e-3 * float(plain.abs().max()))


@pytest.mark.parametrize("lost_at", [Start, Share, Upload, Unmask])
def test_devices_that_drop_out_midway_count_as_absent_until_their_update_is_in(toy, lost_at, monkeypatch):
    keys, dropped = ("strategy.name=scaffold",), () if lost_at is Unmask else ("b", "e")
    with monkeypatch.context() as patch:
        watch(patch, lambda device, task, step: not (task.round == 2 and device in dropped))
        plain = toy.run(*keys)
    watch(monkeypatch, lambda device, task, step: not (task.round == 2 and device in "be" and type(step) is lost_at))
    masked = toy.run(*keys, MASKED)
    assert_close(weights(masked), weights(plain))
    assert [line["devices"] for line in metrics(masked)] == [6, 6 - len(dropped), 6]
    assert metrics(masked)[1]["loss"] == pytest.approx(metrics(plain)[1]["loss"], rel=1e-4)


def test_a_round_with_too_few_survivors_is_repeated_without_being_opened(toy, monkeypatch):
    opened = set()

    def arrives(device, task, step):
        opened.update([step.survivors] if isinstance(step, Unmask) else [])
        return not (isinstance(step, Upload) and device in "abc")

    watch(monkeypatch, arrives)
    assert [line["devices"] for line in metrics(toy.run("rounds=1", MASKED))] == [3]
    assert opened == {frozenset(range(3))}  # the second attempt's, which the other three made alone


def test_killing_the_coordinator_at_any_moment_never_opens_two_sums_in_a_round(toy, monkeypatch):
    """After each kill one device is gone, so a sum that was taken anew would be over another set."""
    keys, outcomes = ("rounds=1", "strategy.head=closed-form", MASKED), set()
    for moment in itertools.count():
        with monkeypatch.context() as patch:
            opened = _killed_at(moment, patch)
            try:
                toy.run(*keys, out=(out := toy.folder / f"killed-{moment}"))
                break
            except Killed:
                toy.run(*keys, out=out)
        assert [len(sums) for sums in opened.values()] == [1, 1], f"killed at moment {moment}"
        outcomes.add(tuple(len(next(iter(sums)).survivors) for sums in opened.values()))
    assert moment > 20
    assert outcomes == {(5, 5), (6, 5), (6, 6)}


def _killed_at(moment, patch):
    """The moments: each step's first and last reply, and before and after each write. Gives the sums that opened."""
    opened, ticks, killed, kind = {}, itertools.count(), [], {}

    def tick():
        if not killed and next(ticks) == moment:
            killed.append(True)
            raise Killed

    def arrives(device, task, step):
        if isinstance(step, Start):
            kind["now"] = task.kind
        elif isinstance(step, Upload):
            kind[step.session] = kind["now"]
        elif isinstance(step, Unmask):
            opened.setdefault(kind[step.session], set()).add(step)
        if task.round and device in "af":
            tick()
        return not (killed and task.round and device == "c")

    for owner in (Journal, RunFolder):
        patch.setattr(owner, "save", lambda *given, save=owner.save: (tick(), save(*given), tick()))
    watch(patch, arrives)
    return opened


def test_a_resumed_round_keeps_each_devices_state_in_step(toy, monkeypatch):
    keys, killed = ("strategy.name=scaffold", MASKED), []
    whole = weights(toy.run(*keys))

    def arrives(device, task, step):
        if task.round == 2 and isinstance(step, Unmask) and not killed:
            killed.append(True)
            raise Killed
        return True

    watch(monkeypatch, arrives)
    with pytest.raises(Killed):
        toy.run(*keys, out=toy.folder / "run")
    np.testing.assert_array_equal(weights(toy.run(*keys, out=toy.folder / "run")), whole)


def test_a_sum_whose_shares_are_lost_stops_the_run_rather_than_be_taken_again(toy, monkeypatch):
    def arrives(device, task, step):
        if isinstance(step, Unmask):
            raise Killed
        return True

    with monkeypatch.context() as patch, pytest.raises(Killed):
        watch(patch, arrives)
        toy.run(MASKED, out=toy.folder / "run")
    for path in (toy.folder / "run/devices").glob("*masking"):
        path.write_bytes(b"damaged")
    with pytest.raises(EdgeflError, match="Repeating it could reveal single updates"):
        toy.run(MASKED, out=toy.folder / "run")


def test_a_run_does_not_go_on_without_its_journal_or_from_an_older_checkpoint(toy):
    run = toy.run("rounds=1", MASKED)
    older = {path: path.read_bytes() for path in run.iterdir() if path.is_file() and path.name != "privacy.bin"}
    toy.run(MASKED, out=run)
    for path, data in older.items():
        path.write_bytes(data)
    with pytest.raises(EdgeflError, match="sums were opened up to round 3"):
        toy.run(MASKED, out=run)
    (run / "privacy.bin").unlink()
    with pytest.raises(EdgeflError, match=r"privacy\.bin is missing or damaged"):
        toy.run(MASKED, out=run)


def test_two_runs_with_one_seed_share_no_masks_and_end_alike(toy, monkeypatch):
    seen = []
    tamper(
        monkeypatch, lambda device, task, reply: seen.append(bytes(reply.sections.get(Section.MASKING, b""))) or reply
    )
    first, second = (toy.run("rounds=1", MASKED, "fleet.codec=int8") for _ in range(2))
    uploads = np.array([np.frombuffer(data, "<u2") for data in seen if len(data) == 2 * toy.start().numel() + 8])
    assert len(uploads) == 12
    assert (uploads[:6] == uploads[6:]).mean() < 0.02
    np.testing.assert_array_equal(weights(first), weights(second))


def test_a_device_with_an_unusable_key_is_rejected_alone(toy, monkeypatch):
    def change(device, task, reply):
        bad = device == "a" and task.kind is Kind.TRAIN
        return Reply(task=task.id, samples=5, steps=1, sections={Section.MASKING: bytes(67)}) if bad else reply

    tamper(monkeypatch, change)
    run = toy.run("rounds=1", MASKED)
    assert metrics(run)[0]["devices"] == 5
    assert "public key" in json.dumps(metrics(run, "devices.jsonl"))


def test_the_statement_claims_no_differential_privacy_and_lists_what_is_not_masked(toy):
    found = summary(toy.run(MASKED, "rounds=1", "data.normalize=true", "fleet.share_histograms=true"))
    text = " ".join(found["privacy"]["headline"] + found["privacy"]["statement"])
    assert "epsilon" not in found
    for words in ("no differential privacy", "over 6 or more devices", "training loss", "histograms"):
        assert words in text


def test_devices_personalize_the_model_of_a_masked_run(toy):
    found = summary(toy.run(MASKED, "rounds=1", "strategy.personalize=2", "data.validation=0.3"))
    assert found["personalized"]["accuracy_kind"] == "personal"
