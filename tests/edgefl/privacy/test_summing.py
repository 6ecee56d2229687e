"""The protocol's two sides together, without a network."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from edgefl.fleet.round import TooFewRepliesError
from edgefl.job import load_job
from edgefl.privacy import summing
from edgefl.privacy.groups import group_of
from edgefl_broker.errors import ProtocolError
from edgefl_device.privacy import masking, ring, shamir
from edgefl_device.privacy.masking import Secrets
from edgefl_device.privacy.ring import Part
from edgefl_device.privacy.steps import Share, Unmask, Upload, decode

JOB = load_job({"privacy": {"secure_aggregation": True}})
PARTS = [Part(40, 2), Part(0, 8), Part(7, 3), Part(5, 4), Part(3, 8)]
STEPS = (Share, Upload, Unmask)


class Devices:
    """`leaving` says at which step a device falls silent. Steps and secrets pass through their bytes."""

    def __init__(self, size, seed=0, leaving=None, group=None):
        random, self.group, self.leaving = np.random.default_rng(seed), group or group_of(size, JOB), leaving or {}
        most = [ring.largest(part.width) // size for part in PARTS]
        self.integers = [
            [random.choice([-m, m, random.integers(m)], part.size) for part, m in zip(PARTS, most, strict=True)]
            for _ in range(size)
        ]
        self.keys, secrets = zip(*(masking.start([], b"") for _ in range(size)), strict=True)
        self.secrets, self.asked = list(secrets), []

    def answer(self, position, step):
        own, step = Secrets.from_bytes(self.secrets[position].to_bytes()), decode(step.encode())
        rest = [self.integers[position]] if isinstance(step, Upload) else []
        act = {Share: masking.share, Upload: masking.upload, Unmask: masking.unmask}[type(step)]
        answer, self.secrets[position] = act(own, step, *rest)
        return b"".join(answer) if rest else answer

    def __call__(self, steps):
        for position, (step, size) in steps.items():
            self.asked.append(type(step))
            if STEPS.index(type(step)) < self.leaving.get(position, 3):
                answer = self.answer(position, step)
                assert len(answer) == size
                yield position, answer

    def masked(self):
        inboxes = summing.pass_shares(self, self.group, self.keys)
        return summing.collect(self, self.group, self.keys, inboxes, PARTS, [[1.0] * len(PARTS)] * self.group.size)

    def assert_exact(self):
        counted = [own for position, own in enumerate(self.integers) if self.leaving.get(position, 3) >= 2]
        for total, plain in zip(summing.unmask(self, self.masked()), zip(*counted, strict=True), strict=True):
            np.testing.assert_array_equal(total, np.sum(plain, axis=0))


def test_two_of_six_devices_dropping_out_at_each_pair_of_steps_gives_the_plain_sum():
    for devices, steps in itertools.product([(0, 1), (0, 5), (2, 4), (4, 5)], itertools.product(range(4), repeat=2)):
        Devices(6, leaving=dict(zip(devices, steps, strict=True))).assert_exact()


@pytest.mark.parametrize("size", [3, 4, 5, 7, 9, 12, 20, 40, 100])
def test_a_third_of_the_devices_may_drop_out_at_any_steps(size):
    random = np.random.default_rng(size)
    most = min(size // 3, size - 3)
    for steps in ([0], [1], [2], [0, 1, 2])[-1 if size > 20 else 0 :]:
        leaving = {int(device): random.choice(steps) for device in random.choice(size, most, replace=False)}
        devices = Devices(size, size, leaving)
        devices.assert_exact()
    assert (len(devices.group.holders(0)) < size) == (size == 100)


@pytest.mark.parametrize("size", [100, 400, 10_000])
def test_a_sparse_graph_survives_a_third_dropping_at_random(size):
    group, random = group_of(size, JOB), np.random.default_rng(0)
    holders = np.array([group.holders(position) for position in range(size)])
    assert holders.shape[1] < min(size, 250)
    for _ in range(20):
        assert (random.permutation(size) >= size // 3)[holders].sum(axis=1).min() >= group.threshold


@pytest.mark.parametrize("step", [0, 1])
def test_with_too_few_survivors_no_share_is_asked_for(step):
    devices = Devices(9, leaving=dict.fromkeys(range(4), step))
    with pytest.raises(TooFewRepliesError, match="5 of 9 devices are left, and a masked sum needs 6"):
        devices.masked()
    assert Unmask not in devices.asked


def test_a_device_gives_no_share_for_too_few_survivors_even_if_asked():
    devices = Devices(9)
    devices.masked()
    with pytest.raises(ProtocolError, match="too few devices are left"):
        devices.answer(0, Unmask(devices.group.session, frozenset(range(5))))


def test_a_device_opens_one_set_only_and_that_as_often_as_asked():
    devices = Devices(9)
    step = Unmask(devices.group.session, devices.masked().survivors)
    assert devices.answer(0, step) == devices.answer(0, step)
    with pytest.raises(ProtocolError, match="another set"):
        devices.answer(0, replace(step, survivors=step.survivors - {8}))


def test_a_device_masks_only_once_with_its_secrets_and_then_forgets_them():
    devices = Devices(4)
    inboxes = summing.pass_shares(devices, devices.group, devices.keys)
    step = Upload(devices.group.session, [(part.width, 1.0) for part in PARTS], inboxes[0])
    before = devices.secrets[0]
    devices.answer(0, step)
    assert not any(secret in devices.secrets[0].to_bytes() for secret in (before.seed, before.mask_key))
    with pytest.raises(ProtocolError, match="already"):
        devices.answer(0, step)


def test_a_device_does_not_upload_with_most_of_its_neighbours_withheld():
    devices = Devices(9)
    inbox = summing.pass_shares(devices, devices.group, devices.keys)[0]
    with pytest.raises(ProtocolError, match="too few of its neighbours"):
        devices.answer(0, Upload(devices.group.session, [(2, 1.0)], {k: inbox[k] for k in (1, 2, 3)}))


def test_devices_that_were_told_different_terms_cannot_work_together():
    devices = Devices(4)
    devices.secrets[2] = replace(devices.secrets[2], terms=b"less noise")
    with pytest.raises(ProtocolError, match="other terms"):
        devices.masked()


def test_a_wrong_share_is_noticed_rather_than_summed():
    devices = Devices(4)
    masked = devices.masked()
    devices.secrets[0] = replace(devices.secrets[0], held=bytes(len(devices.secrets[0].held)))
    with pytest.raises(summing.SpoiltError):
        summing.unmask(devices, masked)


def test_fewer_shares_than_the_threshold_say_nothing_of_the_secret():
    secret = bytes(32)
    splits = [shamir.split(secret, 5, 3) for _ in range(500)]
    assert all(shamir.combine({k: shares[k] for k in (4, 0, 2)}) == secret for shares in splits)
    guesses = np.frombuffer(b"".join(shamir.combine({0: one[0], 1: one[1]})[:31] for one in splits), np.uint8)
    assert stats.chisquare(np.bincount(guesses, minlength=256)).pvalue > 1e-9


def test_damaged_steps_are_refused_or_answered_and_never_crash():
    devices, random = Devices(5), np.random.default_rng(0)
    sent, answer = [], devices.answer
    devices.answer = lambda k, step: (k == 0 and sent.append((devices.secrets[0], step))) or answer(k, step)
    summing.unmask(devices, devices.masked())
    refused = 0
    for own, step in sent * 150:
        data = bytearray(step.encode())
        data[random.integers(min(len(data), 70))] = random.integers(256)
        devices.secrets[0] = own
        try:
            damaged = decode(bytes(data[: random.choice([len(data), random.integers(len(data))])]))
            if isinstance(damaged, STEPS) and len(getattr(damaged, "scales", PARTS)) == len(PARTS):
                answer(0, damaged)
        except ProtocolError:
            refused += 1
    assert refused > 250
