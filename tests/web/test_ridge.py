"""The default learner on the page's device, held to the Python one."""

import json
from dataclasses import replace

import numpy as np
import pytest

from edgefl.compiler import standalone, standalone_layout
from edgefl.fleet.results import increment
from edgefl.job import load_job
from edgefl.platforms.web.news import least_rows
from edgefl.strategies.ridge.fits import fitted
from edgefl.strategies.ridge.pool import Pool
from edgefl_broker.protocol.replies import Remark, Section
from edgefl_broker.protocol.tasks import Kind, Option, Role, Task
from edgefl_device.objectives.feature_sums import FeatureSums
from edgefl_device.support.payloads import to_bytes
from tests.support.frozen import scores
from tests.support.logs import machine_log
from tests.web.test_objectives import model_blobs
from tests.web.test_work import Twins, assert_same_sums

WINDOWS = {"window": 24, "stride": 6, "shape": [3, 24]}
JOBS = {
    "classes of windows": ("classification", WINDOWS | {"classes": ["0", "1"]}),
    "classes of rows": ("classification", {"shape": [3], "classes": ["0", "1"]}),
    "regression": ("regression", WINDOWS | {"target": ["u", "v"], "normalize": "device"}),
    "forecast": ("forecast", WINDOWS | {"target": ["c", "a"], "horizon": 2}),
    "anomalies in windows": ("anomaly", WINDOWS),
    "anomalies in rows": ("anomaly", {"shape": [3]}),
}
SUMS = Task(kind=Kind.FEATURE_SUMS, options=Option.KEEP_SUMS, round=1, id=1)
FAULTS = np.r_[100:260, 520:570]


def ridge_job(name):
    kind, data = JOBS[name]
    data = data | {"features": ["a", "b", "c"]}
    return load_job({"objective": {"kind": kind}, "model": {"args": {"features": 200}}, "data": data})


def log_lines(folder, rows=600, faults=FAULTS):
    return machine_log(folder / "whole.csv", rows, faults=faults).read_text().splitlines(keepends=True)


def ridge_twins(node_device, folder, job, lines):
    return Twins(node_device, folder, "".join(lines), replace(job.reader(0.2), hold_out="sample"), fresh=True)


def sums_in(reply):
    return FeatureSums.from_bytes(reply.sections[Section.FEATURE_SUMS])


def solved(job, model, reply):
    """The model of those sums, and the blobs that carry it."""
    shape = sums_in(reply).cross.shape
    model = fitted(model, Pool.empty(*shape).added([increment("phone", reply, shape, False)], None), job)[0]
    return model, {Role.MODEL: to_bytes(model.weights), Role.FIT: model.fit}


@pytest.mark.parametrize("name", JOBS)
def test_each_task_of_a_job_is_answered_as_by_the_python_device(node_device, tmp_path, name):
    job = ridge_job(name)
    twins, traits = ridge_twins(node_device, tmp_path, job, log_lines(tmp_path)), job.objective.traits
    schema, model, blobs = model_blobs(job)
    options = Option.ALL_PARTS | Option.BY_CLASS | Option.CHANNEL_SUMS | Option(Option.TARGET_SUMS * traits.has_targets)
    names = {role: blobs[role] for role in (Role.CLASSES, Role.COLUMNS)}
    twins.agree(Task(kind=Kind.DESCRIBE, options=Option.ALL_PARTS), {})
    twins.agree(Task(kind=Kind.DESCRIBE, options=options | Option.SKETCH), names)
    twins.agree(Task(kind=Kind.DESCRIBE, options=options), names)
    model, solution = solved(job, model, twins.agree(SUMS, blobs))

    own = Task(kind=Kind.EVALUATE, options=Option(Option.PERSONAL * traits.needs_threshold), after=1)
    reply = twins.agree(own, blobs | solution, optional=[] if traits.needs_threshold else [Section.COMPARISON])
    assert reply.samples >= 10 and (Section.COMPARISON in reply.sections) == traits.needs_threshold
    if traits.has_classes:
        wrong = {Role.MODEL: to_bytes(-model.weights), Role.CLASS_SCORES: to_bytes([1, 1])}
        assert any(
            twins.agree(replace(own, options=Option.ON_TRAINING_PART), blobs | wrong).sections[Section.CONTRADICTED]
        )

    file = standalone(model.program, model.values, {"reader": "{}", "outputs": json.dumps(schema.classes)})
    files = {Role.MODEL_FILE: file, Role.MODEL_FILE_LAYOUT: to_bytes(standalone_layout(model.program, file), "<u4")}
    twins.agree(replace(own, kind=Kind.KEEP_MODEL), blobs | solution | files)
    x = np.random.default_rng(0).normal(size=(5, *schema.shape))
    ours, theirs, given = (scores(each, x) for each in (twins.model_file, (tmp_path / "model.onnx").read_bytes(), file))
    np.testing.assert_allclose(ours, theirs, rtol=2e-3, atol=1e-4)
    assert np.allclose(ours, given) != model.program.own_constants


@pytest.mark.parametrize("name", ["classes of windows", "classes of rows", "forecast", "anomalies in windows"])
def test_a_growing_log_is_counted_once_through_reloads_and_rounds_that_do_not_count(node_device, tmp_path, name):
    job = ridge_job(name)
    lines = log_lines(tmp_path, 900, slice(0) if job.objective.traits.needs_threshold else np.r_[50:200, 640:700])
    twins, blobs = ridge_twins(node_device, tmp_path, job, lines[:301]), model_blobs(job)[2]
    after, counted, held = 0, [], []
    for number, rows in enumerate([300, 303, 420, 420, 427, 650, 650, 700, 900], start=1):
        twins.path.write_text("".join(lines[: 1 + rows]))
        twins.reload()
        reply = twins.agree(replace(SUMS, round=number, id=number, after=after), blobs)
        assert (Section.ALL_SUMS in reply.sections) == (number == 1)
        held += np.frombuffer(reply.sections[Section.HELD_BACK], "<u4").tolist()
        if number not in (3, 6):
            after, counted = number, [*counted, sums_in(reply).count]
    assert 0 in counted and any(held) and all(count == 0 or count >= 10 for count in counted)
    whole = twins.agree(replace(SUMS, options=Option.ALL_SUMS | Option.KEEP_SUMS, id=10, after=after), blobs)
    assert sums_in(whole).count == sum(counted) > 100


def test_other_data_replaces_what_was_sent_and_one_corrected_label_cannot_be_told(node_device, tmp_path):
    job, lines = ridge_job("classes of rows"), log_lines(tmp_path)
    twins, blobs = ridge_twins(node_device, tmp_path, job, lines), model_blobs(job)[2]
    first = sums_in(twins.perform(SUMS, blobs)[0])
    twins.path.write_text("".join([*lines[:5], lines[5].replace(",0\n", ",1\n"), *lines[6:]]))
    twins.reload()
    corrected = twins.perform(replace(SUMS, id=2, after=1), blobs)[0]
    assert Section.ALL_SUMS in corrected.sections and first.count - sums_in(corrected).count == 10

    twins.path.write_text("".join(lines[:1] + lines[200:]).replace(",5.", ",15.").replace(",0\n", ",2\n"))
    twins.reload()
    other = twins.perform(replace(SUMS, id=3, after=2), blobs)[0]
    assert Section.ALL_SUMS in other.sections and sums_in(other).targets[0] == 0 < sums_in(other).count


def test_sums_that_are_cut_short_go_on_where_they_stopped(node_device, tmp_path):
    job = ridge_job("classes of rows")
    twins, blobs = ridge_twins(node_device, tmp_path, job, log_lines(tmp_path)), model_blobs(job)[2]
    first, _ = twins.perform(replace(SUMS, seconds=1e-9), blobs)
    rest, _ = twins.perform(replace(SUMS, id=2, after=1), blobs)
    assert (first.remarks, rest.remarks) == (Remark.CUT_SHORT, 0) and 10 <= sums_in(first).count < 600
    assert_same_sums(sums_in(first) + sums_in(rest), sums_in(twins.perform(replace(SUMS, id=3), blobs)[1]))


@pytest.mark.parametrize(
    ("name", "stride"),
    [
        ("classes of windows", 2),
        ("classes of windows", 24),
        ("classes of rows", 0),
        ("forecast", 6),
        ("anomalies in windows", 6),
    ],
)
def test_the_least_recording_that_the_page_asks_for_gives_a_score(node_device, tmp_path, name, stride):
    job = load_job(ridge_job(name), [f"data.stride={stride}"] * bool(stride))
    head, *lines = log_lines(tmp_path, least_rows(job), slice(0))
    timed = [f"time,{head}", *(f"{row / 50},{line}" for row, line in enumerate(lines))]
    twins = ridge_twins(node_device, tmp_path, load_job(job, ["data.time=time"]), timed)
    _, model, blobs = model_blobs(job)
    reply = twins.perform(SUMS, blobs)[0]
    assert FeatureSums.from_bytes(reply.sections[Section.TRAINING_SUMS]).count >= 10
    solution = solved(job, model, reply)[1]
    assert twins.perform(Task(kind=Kind.EVALUATE), blobs | solution)[0].samples > 0
