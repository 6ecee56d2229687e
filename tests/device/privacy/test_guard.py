import sqlite3
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from edgefl_broker.errors import EdgeflError
from edgefl_broker.protocol.notes import Code, Note, in_words, pack_notes, unpack_notes
from edgefl_broker.protocol.replies import Reply, Section
from edgefl_broker.protocol.tasks import Kind, Option, Role
from edgefl_device.data import ReaderSettings
from edgefl_device.engines import OnnxEngine
from edgefl_device.engines.runtime import Runtime
from edgefl_device.privacy import Demands, Guard
from edgefl_device.privacy.ledger import PrivacyLedger
from edgefl_device.privacy.noise import Terms
from edgefl_device.privacy.renyi import epsilon_of
from edgefl_device.privacy.steps import Group, Share, Start
from edgefl_device.storage.state import State
from edgefl_device.tasks.failures import failure
from edgefl_device.tasks.local import LocalData
from edgefl_device.tasks.work import Work
from tests.support.training import random_samples
from tests.support.work import SHAPE, error, model

TERMS = Terms(clip=1.0, rate=0.2, noise=2.0)


def sent(guard, kind=Kind.TRAIN, *, terms=None, step=None, count=30, batch_norm=False, without=None, **fields):
    task, blobs = model(batch_norm=batch_norm).task(kind, **fields)
    blobs |= {role: one.encode() for role, one in ((Role.PRIVACY, terms), (Role.MASKING, step)) if one}
    blobs.pop(without, None)
    data = LocalData(random_samples(count, SHAPE), ReaderSettings(), key="own")
    return guard.released(blobs, guard.perform(Work(task, blobs, State(), data, Runtime())).reply)


@pytest.fixture
def strict(tmp_path):
    return lambda **demands: Guard(tmp_path, Demands(epsilon=1.5, **demands), ledger=tmp_path / "ledger")


@pytest.mark.parametrize("kind", [Kind.DESCRIBE, Kind.TRAIN, Kind.CLASS_STATISTICS, Kind.EVALUATE])
def test_an_insisting_device_refuses_a_job_without_the_protection(kind, strict):
    options = {Kind.DESCRIBE: Option.CHANNEL_SUMS, Kind.EVALUATE: Option.SUMMED}.get(kind, Option(0))
    assert "is not masked" in error(sent(Guard(None, Demands(secure_aggregation=True)), kind, options=options))
    assert "lacks privacy.epsilon" in error(sent(strict(), kind, step=Start()))


@pytest.mark.parametrize("kind", [Kind.TRAIN, Kind.CLASS_STATISTICS])
def test_under_masks_a_task_gives_only_keys(kind):
    reply = sent(Guard(), kind, step=Start(), options=Option.LABEL_COUNTS | Option.FEATURE_SCATTER)
    assert list(reply.sections) == [Section.MASKING]
    assert len(reply.sections[Section.MASKING]) <= 67


def test_a_device_refuses_a_smaller_group_than_it_demands():
    guard, step = Guard(None, Demands(True, min_group=5)), Share(Group(bytes(16), 6, 3, 4, 1), 0, [bytes(64)] * 6)
    assert "under its --min-group 5" in error(sent(guard, Kind.MASKING, step=step))


def test_the_budget_holds_across_restarts_and_different_jobs(strict):
    steps = []
    for number, terms in enumerate([TERMS, replace(TERMS, rate=0.1, noise=1.5)] * 20):
        if Section.ERROR in (reply := sent(strict(), terms=terms, id=number)).sections:
            break
        steps.append((terms.rate, terms.noise, 1))
    assert "over its --epsilon 1.5" in error(reply)
    assert len(steps) > 2
    assert epsilon_of(steps, 1e-5) <= 1.5 < epsilon_of([*steps, (terms.rate, terms.noise, 1)], 1e-5)


def test_a_task_that_comes_again_after_a_restart_gets_the_same_noise_and_costs_no_more(strict, tmp_path):
    first = sent(strict(), terms=TERMS, id=7)
    spent = PrivacyLedger(tmp_path / "ledger", 1.5, 1e-5).spent()
    assert sent(strict(), terms=TERMS, id=7).encode() == first.encode()
    assert PrivacyLedger(tmp_path / "ledger", 1.5, 1e-5).spent() == spent
    assert sent(strict(), terms=TERMS, id=8).sections[Section.UPDATE] != first.sections[Section.UPDATE]


@pytest.mark.parametrize(("trusts", "deviation"), [(False, 2.0), (True, 0.4)])
def test_a_device_adds_all_the_noise_itself_unless_it_trusts_the_others(strict, trusts, deviation):
    guard = strict(trust_peers=trusts)
    assert (Section.WHOLE_NOISE in sent(guard, terms=TERMS, step=Start(25)).sections) != trusts
    assert guard._add_noise(np.zeros(20_000), TERMS, 25).std() == pytest.approx(deviation, rel=0.04)


def test_an_insisting_device_refuses_figures_without_noise(strict):
    assert "privacy.public" in error(sent(strict(), Kind.DESCRIBE, terms=replace(TERMS, normalization=True)))


@pytest.mark.parametrize(
    ("kind", "fields"),
    [
        (Kind.CLASS_STATISTICS, {}),
        (Kind.EVALUATE, {}),
        (Kind.EVALUATE, {"options": Option.ON_TRAINING_PART, "terms": replace(TERMS, validation=True)}),
        (Kind.TRAIN, {"options": Option.PERSONAL | Option.CLASS_MEANS}),
        (Kind.TRAIN, {"batch_norm": True}),
        (Kind.TRAIN, {"terms": replace(TERMS, noise=0.0)}),
    ],
)
def test_whatever_a_coordinator_asks_nothing_leaves_without_noise(kind, fields):
    reply = sent(Guard(), kind, **{"terms": TERMS} | fields)
    assert list(reply.sections) == [Section.ERROR]
    assert not reply.samples


def test_a_description_holds_no_classes_counts_or_sums():
    options = Option.LABEL_COUNTS | Option.CHANNEL_SUMS
    reply = sent(Guard(), Kind.DESCRIBE, terms=TERMS, options=options, without=Role.CLASSES)
    assert {tag for tag, data in reply.sections.items() if data} == {Section.SHAPE}
    assert sent(Guard(), Kind.DESCRIBE, without=Role.CLASSES).sections[Section.CLASSES]


@pytest.mark.parametrize("blobs", [{}, {Role.PRIVACY: TERMS.encode()}])
def test_the_words_of_an_error_or_note_stay_on_the_device(blobs):
    errors = EdgeflError('row 7: "Ada" is not a number. Set data.missing'), KeyError("Ada"), OSError(2, "Gone", "Ada")
    note = Reply(sections={Section.NOTE: pack_notes([Note("Ada", Code.IMPOSSIBLE_VALUES, 3, "temp")])})
    for reply in (*map(failure, errors), note):
        assert b"Ada" in reply.encode()
        assert b"Ada" not in Guard().released(blobs, reply).encode()
    if not blobs:
        assert error(Guard().released({}, failure(errors[0]))).endswith("names data.missing")
        told = unpack_notes(Guard().released({}, note).sections[Section.NOTE])
        assert in_words(told) == 'it has 3 impossible values, in "temp". Its own log says more'


def test_batches_are_poisson_and_owe_nothing_to_the_seed(monkeypatch):
    batches = []

    def clipped_sum(engine, values, data, positions, config, clip):
        batches.append(np.isin(np.arange(len(data)), positions))
        return np.zeros_like(values.weights)

    monkeypatch.setattr(OnnxEngine, "clipped_sum", clipped_sum)
    for _ in range(200):
        sent(Guard(), terms=TERMS, count=100)
    assert stats.binomtest(int(np.sum(batches)), 20_000, 0.2).pvalue > 1e-9
    assert 7 < np.sum(batches, axis=1).var() < 30  # 16, where batches of a fixed size would give 0
    assert np.sum(batches, axis=0).min() > 5


@pytest.mark.parametrize("content", [b"", b"not a database" * 20])
def test_a_damaged_ledger_is_never_taken_for_an_empty_one(tmp_path, content):
    (tmp_path / "ledger").write_bytes(content)
    with pytest.raises(EdgeflError, match="cannot be used"):
        Guard(tmp_path, Demands(epsilon=1), ledger=tmp_path / "ledger")


def test_a_ledger_from_a_later_release_is_refused(tmp_path):
    PrivacyLedger(tmp_path / "ledger", 1, 1e-5)
    sqlite3.connect(tmp_path / "ledger").execute("PRAGMA user_version = 2").connection.close()
    with pytest.raises(EdgeflError, match="later edgefl"):
        PrivacyLedger(tmp_path / "ledger", 1, 1e-5)


@pytest.mark.parametrize(
    "demands", [{"epsilon": 0}, {"epsilon": float("nan")}, {"trust_peers": True}, {"min_group": 9}, {"delta": 0.1}]
)
def test_demands_that_protect_nothing_are_refused(demands):
    with pytest.raises(EdgeflError, match=f"--{next(iter(demands)).replace('_', '-')}"):
        Demands(**demands)
