import itertools
import logging
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from edgefl_broker.protocol.replies import Remark, Reply, Section
from edgefl_broker.protocol.tasks import Kind, Role
from edgefl_broker.protocol.wire import pack_names, unpack_names
from edgefl_device.agent import worker as worker_module
from edgefl_device.agent.worker import Worker
from edgefl_device.data.live.file_watch import file_feed
from edgefl_device.engines.runtime import Runtime
from edgefl_device.support.payloads import to_bytes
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


@pytest.mark.parametrize(("seconds", "steps"), [(0, 8), (100, 8), (5, 5), (0.001, 2)])
def test_a_tight_deadline_gives_fewer_steps_and_leaves_time_to_upload(tmp_path, monkeypatch, seconds, steps):
    monkeypatch.setattr(worker_module, "time", SimpleNamespace(monotonic=itertools.count().__next__))  # 1 s a step
    reply = perform(prepared(tmp_path), id=1, seconds=seconds)
    assert (reply.steps, Remark.CUT_SHORT in reply.remarks) == (steps, steps < 8)
    assert reply.sections == model().perform(config=replace(RECIPE, max_steps=steps)).reply.sections


def test_a_task_that_is_no_longer_wanted_ends_once_it_has_covered_ten_samples(tmp_path):
    assert perform(prepared(tmp_path), id=1, wanted=lambda: False).steps == 2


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


def following(folder, rows):
    """A worker on a log with the model's twelve columns, and a way to add rows around some value."""

    def add(count, around, label="a"):
        with (folder / "log.csv").open("a") as file:
            for row in np.random.default_rng(count).normal(around, 0.1, (count, *SHAPE)):
                file.write(",".join([*map(str, row), label]) + "\n")

    (folder / "log.csv").write_text(",".join([*"ABCDEFGHIJKL", "label\n"]))
    add(rows, 0)
    worker = Worker(file_feed(folder / "log.csv"), fresh=False, overrides=(), folder=folder, runtime=Runtime())
    worker.prepare(1, "{}")
    return worker, add


def test_histograms_cover_what_came_since_the_last_but_all_of_data_that_never_changed(tmp_path):
    def below_and_above_one(round_):
        task, blobs = model().task(Kind.DESCRIBE, round=round_)
        blobs[Role.HISTOGRAM_SCALE] = to_bytes(np.ones((2, *SHAPE)))
        sections = Reply.decode(worker.perform(task, blobs, lambda: True)).sections
        return np.frombuffer(sections[Section.HISTOGRAMS], "<u4")[:32].reshape(2, 16).sum(axis=1).tolist()

    worker, add = following(tmp_path, 500)
    assert below_and_above_one(1) == below_and_above_one(2) == [500, 0]
    add(50, 2)
    assert below_and_above_one(3) == [150, 50]
    add(300, 2)
    assert below_and_above_one(4) == [0, 300]


def test_a_class_that_the_fleet_lacks_is_reported_from_its_tenth_sample(tmp_path):
    worker, add = following(tmp_path, 30)
    add(9, 0, "new")
    assert Section.CLASSES not in perform(worker, id=1, round=2).sections
    add(1, 0, "new")
    reply = perform(worker, id=2, round=3)
    assert (unpack_names(reply.sections[Section.CLASSES]), reply.samples) == (("new",), 30)


def test_a_device_with_only_new_classes_reports_them_with_its_error(tmp_path):
    worker, _ = following(tmp_path, 30)
    task, blobs = model().task(id=1)
    reply = Reply.decode(worker.perform(task, blobs | {Role.CLASSES: pack_names("xyz")}, lambda: True))
    assert (unpack_names(reply.sections[Section.CLASSES]), Remark.OWN_FAULT in reply.remarks) == (("a",), True)
