import shutil
from dataclasses import replace

import numpy as np
import pytest

from edgefl.compiler import standalone, standalone_layout
from edgefl_broker.errors import EdgeflError
from edgefl_broker.protocol.replies import Remark, Reply, Section
from edgefl_broker.protocol.tasks import Kind, Option, Role, Task
from edgefl_device.agent.worker import Worker
from edgefl_device.engines.runtime import Runtime
from edgefl_device.support.payloads import to_bytes
from tests.support.training import random_samples
from tests.support.work import SHAPE, error, model


def model_file(scale=1.0, **metadata):
    values = replace(model().values, weights=model().values.weights * np.float32(scale))
    return standalone(model().program, values, metadata | {"reader": "{}"})


def device(folder, run=1):
    worker = Worker(lambda _: random_samples(30, SHAPE), fresh=False, overrides=(), folder=folder, runtime=Runtime())
    worker.prepare(run, "{}")
    return worker


def hand_over(worker, file, **fields):
    blobs = {Role.MODEL_FILE: file}
    if Option.PERSONAL in fields.get("options", Option(0)):
        blobs[Role.MODEL_FILE_LAYOUT] = to_bytes(standalone_layout(model().program, file), "<u4")
    return Reply.decode(worker.perform(Task(kind=Kind.KEEP_MODEL, **fields), blobs, lambda: True))


def train(worker, **fields):
    return Reply.decode(worker.perform(*model().task(**fields), lambda: True))


def held(folder):
    return [path.read_bytes() for path in (folder / "model.onnx", folder / "model.previous.onnx") if path.exists()]


def test_the_model_before_is_kept_and_a_repeat_does_not_push_it_out(tmp_path):
    worker = device(tmp_path)
    for scale in (1, 2, 3, 3):
        assert not hand_over(worker, model_file(scale)).sections
    assert held(tmp_path) == [model_file(3), model_file(2)]


def test_a_damaged_model_does_not_push_out_the_one_before_it(tmp_path):
    worker = device(tmp_path)
    for scale in (1, 2):
        hand_over(worker, model_file(scale))
    (tmp_path / "model.onnx").write_bytes(model_file(2)[:500])
    hand_over(worker, model_file(3))
    assert held(tmp_path) == [model_file(3), model_file(1)]


def test_no_file_that_is_cut_short_or_not_finite_replaces_a_model(tmp_path):
    worker, newer = device(tmp_path), model_file(2, classes="[]")
    hand_over(worker, model_file())
    cuts = [*range(0, len(newer), 97), *range(len(newer) - 60, len(newer))]
    for bad in (*(newer[:cut] for cut in cuts), model_file(np.nan), model_file(np.inf)):
        assert "is damaged" in error(hand_over(worker, bad))
    assert held(tmp_path) == [model_file()]


def test_a_personal_model_that_was_never_trained_here_is_not_taken(tmp_path):
    worker = device(tmp_path)
    hand_over(worker, model_file(2))
    assert "no trained weights" in error(hand_over(worker, model_file(), options=Option.PERSONAL, after=7))
    assert held(tmp_path) == [model_file(2)]
    hand_over(worker, model_file(trained="true"), options=Option.PERSONAL, after=7)
    assert held(tmp_path)[0] == model_file(trained="true")


def test_only_the_final_model_of_this_run_passes_for_it(tmp_path):
    worker = device(tmp_path)
    hand_over(worker, model_file(), round=4, lineage=3, options=Option.INTERIM)
    with pytest.raises(EdgeflError, match=r"did not reach this device: .* is from round 3"):
        worker.finish(1, None)
    hand_over(worker, model_file(2), round=5)
    device(tmp_path).finish(1, 5)
    with pytest.raises(EdgeflError, match="from an earlier run"):
        worker.finish(2, 5)
    with pytest.raises(EdgeflError, match="from round 5"):  # the run was extended while it was away
        worker.finish(1, 9)
    train(worker, id=1, round=6)
    with pytest.raises(EdgeflError, match="from round 5"):
        worker.finish(1, None)
    hand_over(worker, model_file(3), round=9)
    (tmp_path / "model.onnx").write_bytes(b"")
    with pytest.raises(EdgeflError, match="not the file that it was sent"):
        worker.finish(1, 9)


def zero_the_middle(path):
    data = path.read_bytes()
    path.write_bytes(data[:-400] + bytes(200) + data[-200:])


@pytest.mark.parametrize(
    "mishap",
    [
        shutil.rmtree,
        lambda folder: [path.write_bytes(b"{") for path in folder.rglob("*.*")],
        lambda folder: [zero_the_middle(path) for path in folder.glob("state/*")],
        lambda folder: (shutil.rmtree(folder / "state"), (folder / "state").touch()),
    ],
)
def test_a_device_goes_on_after_damage_to_its_state(tmp_path, mishap):
    worker = device(folder := tmp_path / "device")
    first = train(worker, id=1, codec=4)
    hand_over(worker, model_file())
    mishap(folder)
    again = train(worker, id=2, after=1, codec=4)
    assert Section.UPDATE in again.sections
    assert (again.sections, Remark.STATE_LOST in again.remarks) == (first.sections, True)
    hand_over(worker, model_file(2))
    worker.finish(1, None)
    assert held(folder)[0] == model_file(2)
