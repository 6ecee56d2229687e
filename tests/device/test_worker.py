import itertools
import logging
from dataclasses import replace
from types import SimpleNamespace

import pytest

from edgefl_broker.protocol.replies import Remark, Reply
from edgefl_broker.protocol.tasks import Kind
from edgefl_device import worker as worker_module
from edgefl_device.inference import Runtime
from edgefl_device.worker import Worker
from tests.support.training import random_samples
from tests.support.work import RECIPE, SHAPE, error, model


def prepared(folder, **options):
    worker = Worker(
        lambda _: random_samples(30, SHAPE), fresh=False, overrides=(), folder=folder, runtime=Runtime(), **options
    )
    worker.prepare(1, "{}")
    return worker


def perform(worker, *arguments, wanted=lambda: True, **fields):
    return Reply.decode(worker.perform(*model().task(*arguments, **fields), wanted))


@pytest.mark.parametrize(("seconds", "steps"), [(0, 8), (100, 8), (5, 4), (0.001, 1)])
def test_a_tight_deadline_gives_fewer_steps_and_leaves_time_to_upload(tmp_path, monkeypatch, seconds, steps):
    monkeypatch.setattr(worker_module, "time", SimpleNamespace(monotonic=itertools.count().__next__))  # 1 s a step
    reply = perform(prepared(tmp_path), id=1, seconds=seconds)
    assert (reply.steps, Remark.CUT_SHORT in reply.remarks) == (steps, steps < 8)
    assert reply.sections == model().perform(recipe=replace(RECIPE, max_steps=steps)).reply.sections


def test_a_task_that_is_no_longer_wanted_ends_at_once(tmp_path):
    assert perform(prepared(tmp_path), id=1, wanted=lambda: False).steps == 1


def test_state_comes_from_the_task_that_counted_and_its_loss_is_remarked(tmp_path):
    worker = prepared(tmp_path)
    first = perform(worker, id=1, codec=4)
    second = perform(worker, id=2, after=1, codec=4)
    assert second.sections != first.sections
    assert perform(worker, id=3, after=1, codec=4).sections == second.sections
    lost = perform(worker, id=4, after=2, codec=4)
    assert (lost.sections, Remark.STATE_LOST in lost.remarks) == (first.sections, True)
    assert Remark.STATE_LOST not in perform(worker, Kind.EVALUATE, id=5, after=2).remarks


def test_the_limit_covers_what_the_process_already_holds(tmp_path):
    assert "may use 30.0 MB" in error(perform(prepared(tmp_path, memory=30_000_000), id=1))


def test_an_adaptation_is_logged_once(tmp_path, caplog):
    worker = prepared(tmp_path, memory=10**12)
    perform(worker, id=1)
    worker.budget = replace(worker.budget, limit=worker.budget.total(worker.fitted[0], 3, 0) + 1)
    with caplog.at_level(logging.INFO, "edgefl"):
        for task in (2, 3):
            perform(worker, id=task)
    assert caplog.text.count("takes samples at most 3 at a time") == 1
