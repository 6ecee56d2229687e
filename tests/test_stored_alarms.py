"""A device's screen in the midst of a fault, and a publisher's folder with one alarm waiting, in their format 1."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np

from edgefl.commands.predict import results_of
from edgefl.commands.predict.folder_marks import FolderMarks
from edgefl.commands.predict.ids import Ids
from edgefl_device.storage.outbox import Outbox
from tests.device.tasks.test_screen import Device
from tests.support.stored import unpacked


def test_the_verdicts_and_the_reserve_still_keep_the_fault_out(tmp_path):
    device = Device(unpacked("alarms-1", tmp_path) / "device", keep=100)
    device.log, device.labels = np.load(tmp_path / "log.npy"), np.full((400, 1), np.nan, np.float32)
    (device.folder / "model.onnx").unlink()
    device.add(0)
    assert len(device.parts.train) == 80 and device.alarms(5) > 0.99


def test_the_alarm_still_waits_with_its_id_and_its_row_is_not_sent_anew(tmp_path, monkeypatch):
    monkeypatch.chdir(unpacked("alarms-1", tmp_path))
    results, (waiting,) = results_of("m.onnx", "logs"), Outbox(Path("outbox/outbox.sqlite")).after(0, 9)
    ids = Ids(Path("outbox/ids.json"), files=True).of(results, results.rows())
    assert waiting.alarm and [json.loads(waiting.payload)["id"]] == list(ids)
    assert not FolderMarks(Path("outbox/marks.json")).unpublished(replace(results, backlog=True)).rows()
