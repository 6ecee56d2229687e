"""Simulated runs under differential privacy."""

import math

import numpy as np
import pytest
import torch
from scipy import stats
from torch import nn

from edgefl import EdgeflError
from edgefl.fleet.health import Health
from edgefl.privacy.accounting import epsilon_of
from edgefl.privacy.noisy import NoisyGradients
from edgefl_broker.protocol.replies import Section
from edgefl_broker.protocol.tasks import Kind
from edgefl_device.privacy import guard
from edgefl_device.privacy.bounded import OF_GRADIENT
from tests.support.fleets import metrics
from tests.support.mishaps import tamper
from tests.support.toy import RATE, WIDTH, Toy, assert_close, devices_with, flat, summary

MASKED = "privacy.secure_aggregation=true"
PRIVATE = ("privacy.epsilon=3", "data.classes=3", "privacy.secure_aggregation=false")
SIX = {"a": [10, 2, 0], "b": [0, 14, 6], "c": [3, 0, 28], "d": [9, 9, 9], "e": [40, 1, 1], "f": [0, 5, 5]}
SAMPLES = sum(map(sum, SIX.values()))
EITHER = pytest.mark.parametrize("masks", [(), (MASKED,)], ids=["alone", "masked"])


class Killed(BaseException):
    pass


@pytest.fixture
def toy(tmp_path):
    return Toy(tmp_path, devices_with(SIX))


def wide(shape, classes):
    return nn.Sequential(nn.Linear(WIDTH, 3000), nn.Tanh(), nn.Linear(3000, classes))


def is_upload(reply):
    """The toy model has 39 weights. With the size of the batch, they take 3 or 4 bytes each when masked."""
    return Section.UPDATE in reply.sections or len(reply.sections.get(Section.MASKING, b"")) in (3 * 40 + 8, 4 * 40 + 8)


def clipped_sum(toy, devices, clip):
    """In torch, one sample at a time."""
    module, total = toy.module(), 0
    for x, y in (pair for device in devices for pair in zip(*toy.devices[device], strict=True)):
        gradient = flat(torch.autograd.grad(nn.functional.cross_entropy(module(x), y), [*module.parameters()]))
        total = total + gradient * min(1, clip / gradient.norm())
    return total


@EITHER
def test_without_its_noise_a_round_is_a_step_along_torchs_clipped_gradients(toy, masks, monkeypatch):
    monkeypatch.setattr(guard, "with_noise", lambda vector, deviation: vector.astype(np.float64))
    run = toy.run(*PRIVATE, *masks, "rounds=1", "privacy.sampling_rate=1", "privacy.clip=1.2")
    assert_close((toy.start() - toy.weights(run)) / RATE, clipped_sum(toy, SIX, 1.2) / SAMPLES, 5e-4 if masks else 1e-5)


@pytest.mark.parametrize(
    ("keys", "dropped", "variances"),
    [((), "", 6), ((MASKED,), "", 6 / 3), ((MASKED,), "ab", 4 / 3), ((MASKED, "privacy.colluders=0"), "ab", 1)],
)
def test_the_noise_is_gaussian_and_at_least_what_is_stated(toy, keys, dropped, variances, monkeypatch):
    def change(device, task, reply):
        return None if task.kind is Kind.MASKING and device in dropped else reply

    tamper(monkeypatch, change)
    sums, answers = [], NoisyGradients.answers
    monkeypatch.setattr(NoisyGradients, "answers", lambda self, one: sums.extend(one.totals) or answers(self, one))
    toy.model, left = wide, [device for device in SIX if device not in dropped]
    run = toy.run(*PRIVATE, *keys, "rounds=1", "privacy.sampling_rate=1", "privacy.clip=0.5")
    total = sums[0][:-1] - OF_GRADIENT**0.5 * clipped_sum(toy, left, 0.5).numpy()
    found = total / (0.5 * summary(run)["privacy"]["noise_multiplier"])
    assert found.std() == pytest.approx(math.sqrt(variances), rel=0.03)  # 7 standard errors
    assert stats.kstest(found / math.sqrt(variances), "norm").pvalue > 1e-9


@EITHER
def test_two_runs_with_one_seed_share_no_noise(toy, masks):
    toy.model, keys = wide, (*PRIVATE, *masks, "rounds=1", "privacy.sampling_rate=0.001")
    first, second = (toy.weights(toy.run(*keys)) - toy.start() for _ in range(2))
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.04


@EITHER
def test_nothing_leaves_a_device_but_what_the_statement_lists(toy, masks, monkeypatch):
    replies = []
    tamper(monkeypatch, lambda device, task, reply: replies.append(reply) or reply)
    run = toy.run(*PRIVATE, *masks)
    sent = {tag for reply in replies for tag, data in reply.sections.items() if len(data)}
    assert sent == {Section.SHAPE, *([Section.MASKING] if masks else [Section.UPDATE, Section.NOISY])}
    assert {reply.samples for reply in replies} <= {0, 1}
    assert not any(reply.loss or reply.seconds for reply in replies)
    assert {line["loss"] for line in metrics(run) + metrics(run, "devices.jsonl")} == {None}
    assert summary(run)["epsilon"] == pytest.approx(3, abs=0.03)
    assert summary(run)["epsilon"] <= 3


def test_figures_that_the_job_declares_public_leave_and_are_listed(toy):
    public = ('privacy.public=["normalization", "validation"]', "data.normalize=true", "data.validation=0.3")
    found = summary(toy.run(*PRIVATE, *public))
    assert found["accuracy"] is not None
    assert sum("without noise (privacy.public)" in sentence for sentence in found["privacy"]["statement"]) == 2


@EITHER
def test_a_repeated_round_spends_budget_and_the_run_stops_when_it_is_spent(toy, masks, monkeypatch):
    lost, keys = [], (*PRIVATE, *masks, "fleet.min_updates=4")

    def change(device, task, reply):
        if task.round == 2 and is_upload(reply) and len(lost) < 3:
            lost.append(device)
            return None
        return reply

    tamper(monkeypatch, change)
    monkeypatch.setattr(Health, "backing_off", lambda *_: {})
    run = toy.run(*keys, "rounds=5")
    assert len(lost) == 3
    assert len(metrics(run)) == 4
    assert summary(run)["privacy"]["steps"] == 5
    toy.run(*keys, "rounds=50", out=run)
    assert len(metrics(run)) == 4
    assert (run / "model.onnx").exists()


@EITHER
@pytest.mark.parametrize("killed_in", [2, 4])
def test_a_resumed_round_spends_budget_again(toy, masks, killed_in, monkeypatch):
    uploads, keys = [], (*PRIVATE, *masks, "rounds=4")

    def change(device, task, reply):
        if device == "a" and is_upload(reply):
            uploads.append(task.round)
            if len(uploads) == killed_in:
                raise Killed
        return reply

    tamper(monkeypatch, change)
    with pytest.raises(Killed):
        toy.run(*keys, out=toy.folder / "run")
    run = toy.run(*keys, out=toy.folder / "run")
    found = summary(run)
    assert uploads == ([1, 2, 2, 3] if killed_in == 2 else [1, 2, 3, 4])
    assert sum(line["devices"] > 0 for line in metrics(run)) == 3
    assert found["epsilon"] == epsilon_of(found["privacy"]["noise_multiplier"], 1e-5, 0.1, 4) <= 3
    assert (run / "model.onnx").exists()


def test_batch_norm_is_refused_before_the_first_round(toy):
    toy.model = lambda shape, classes: nn.Sequential(nn.BatchNorm1d(WIDTH), nn.Linear(WIDTH, classes))
    with pytest.raises(EdgeflError, match=r"BatchNorm.*Use GroupNorm"):
        toy.run(*PRIVATE)


def test_normalisation_needs_a_source_that_is_not_private(toy):
    with pytest.raises(EdgeflError, match="devices keep their means and deviations"):
        toy.run(*PRIVATE, "data.normalize=true")
