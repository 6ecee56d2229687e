"""Numbers, forecasts and alarms on the page's device, held to the Python one."""

from dataclasses import replace

import numpy as np
import onnxruntime
import pytest

from edgefl.compiler import standalone, standalone_layout
from edgefl.simulation.offline import job_models, job_schema
from edgefl_broker.protocol.tasks import Kind, Option, Role, Task
from edgefl_broker.protocol.wire import pack_names
from edgefl_device.support.payloads import to_bytes
from tests.firmware.jobs import job_of
from tests.support.logs import lasting_fault, machine_log
from tests.web.test_work import RECIPE, TRAIN, Twins


def model_blobs(job):
    schema = job_schema(job)
    model = job_models(job, schema).model(None)
    blobs = {
        Role.CLASSES: pack_names(schema.classes),
        Role.COLUMNS: pack_names(schema.columns),
        Role.PROGRAM: model.program.data,
        Role.CONSTANTS: to_bytes(model.values.constants),
        Role.MODEL: to_bytes(model.weights),
    }
    return schema, model, blobs


@pytest.mark.parametrize("kind", ["regression", "forecast", "anomaly"])
def test_each_task_is_answered_as_by_the_python_device(node_device, tmp_path, kind):
    job, text = job_of(kind), machine_log(tmp_path / "log.csv", faults=np.r_[40:43, 135:141]).read_text()
    twins = Twins(node_device, tmp_path, text, replace(job.reader(0.2), hold_out="sample"))
    schema, model, blobs = model_blobs(job)
    twins.agree(Task(kind=Kind.DESCRIBE), {})
    twins.agree(Task(kind=Kind.DESCRIBE, options=Option(Option.TARGET_SUMS * (kind != "anomaly"))), blobs)
    twins.agree(replace(TRAIN, config=replace(RECIPE, learning_rate=0.005)), blobs)
    twins.agree(Task(kind=Kind.EVALUATE), blobs)

    file = standalone(model.program, model.values, {"reader": "{}", "outputs": str(list(range(model.program.outputs)))})
    layout = to_bytes(standalone_layout(model.program, file), "<u4")
    twins.agree(Task(kind=Kind.KEEP_MODEL), blobs | {Role.MODEL_FILE: file, Role.MODEL_FILE_LAYOUT: layout})
    x = np.ones((1, *schema.shape), np.float32)
    ours, theirs, given = (
        onnxruntime.InferenceSession(each).run(None, {"x": x})[0]
        for each in (twins.model_file, (tmp_path / "model.onnx").read_bytes(), file)
    )
    np.testing.assert_allclose(ours, theirs, rtol=1e-4)
    assert np.allclose(ours, given) != model.program.own_constants


@pytest.mark.parametrize("loudness", [[6], [6, 1, 1, 1, 1, 1, 1, 1, 1, 1]], ids=["steady", "now and then"])
def test_a_fault_that_lasts_is_not_learnt(node_device, tmp_path, loudness):
    job, path = job_of("anomaly"), tmp_path / "log.csv"
    settings, (_, model, blobs) = replace(job.reader(0.2), hold_out="sample"), model_blobs(job)
    twins = Twins(node_device, tmp_path, lasting_fault(path, 0, loudness).read_text(), settings)
    file = standalone(model.program, model.values, {"reader": "{}", "objective": '"anomaly"', "outputs": "[0]"})
    blobs |= {Role.MODEL_FILE: file, Role.MODEL_FILE_LAYOUT: to_bytes(standalone_layout(model.program, file), "<u4")}
    twins.perform(Task(kind=Kind.KEEP_MODEL), blobs)
    for _ in range(2):  # the second time it has only its verdicts to go by
        found = node_device.open(lasting_fault(path, 1500, loudness), settings, afresh=False)
        assert 40 <= len(found["train"]["x"]) <= 48 and "raised the alarm" in found["warnings"][-1]
    assert len(node_device.open(path, settings)["train"]["x"]) > 400
