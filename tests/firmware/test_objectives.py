"""Numbers, forecasts and alarms on the C library, held to the Python device."""

from dataclasses import replace

import numpy as np
import pytest

from edgefl.fleet.descriptions import Describe, Introduce
from edgefl.fleet.requests import Evaluate, KeepModel, Train
from edgefl_broker.protocol.replies import Section
from edgefl_broker.protocol.tasks import Option
from edgefl_device.data import read_samples
from edgefl_device.engines import OnnxEngine
from edgefl_device.engines.runtime import Runtime
from edgefl_device.tasks.local import sound_parts
from edgefl_device.tasks.thresholds import with_own_scaling, with_own_threshold
from tests.firmware.test_tasks import PLAIN, assert_same_reply
from tests.support.logs import lasting_fault, machine_log


@pytest.fixture(params=["regression", "forecast", "anomaly"])
def bench(request, bench_of, design_of, tmp_path):
    log = machine_log(tmp_path / "log.csv", faults=slice(140, None))
    return bench_of(request.param, read_samples(log, design_of(request.param).job.reader()))


def test_each_task_is_answered_as_by_the_python_device(bench):
    describe, blobs = bench.task(Describe(bench.design.schema, sums=True))
    if bench.design.job.objective.kind != "anomaly":
        describe = replace(describe, options=describe.options | Option.TARGET_SUMS)
    assert_same_reply(bench, describe, blobs)
    assert_same_reply(bench, *bench.task(Introduce()))
    assert_same_reply(bench, *bench.task(Train(bench.model), replace(PLAIN, learning_rate=0.01)))
    assert Section.METRICS in assert_same_reply(bench, *bench.task(Evaluate(bench.model))).sections


def test_what_the_board_labels_as_a_fault_is_not_learnt(bench_of, design_of, tmp_path):
    def described(faults):
        samples = read_samples(machine_log(tmp_path / "log.csv", faults=faults), design_of("anomaly").job.reader())
        bench = bench_of("anomaly", samples)
        return bench, *bench.task(Describe(bench.design.schema, sums=True))

    bench, task, blobs = described(slice(0, 32))  # the windows end at rows 7, 10 and so on
    reply = bench.in_c(task, blobs)
    normal = bench.samples.batch(np.arange(9, 9 + reply.samples))
    assert reply.samples == bench.in_python(task, blobs).samples + 2  # those that only begin with the fault
    sums = np.frombuffer(reply.sections[Section.CHANNEL_SUMS], "<f8")[:3]
    np.testing.assert_allclose(sums, normal.mean(axis=2).sum(axis=0), atol=1e-4)
    bench, task, blobs = described(slice(None))
    assert b"no normal sample" in bytes(bench.in_c(task, blobs).sections[Section.ERROR])


@pytest.mark.parametrize("loudness", [[6], [6, 1, 1, 1, 1, 1, 1, 1, 1, 1]], ids=["steady", "now and then"])
def test_a_fault_that_lasts_is_not_learnt_unless_it_is_called_normal(bench_of, design_of, tmp_path, loudness):
    def board(samples, saved=b""):
        bench = bench_of("anomaly", samples)
        assert not saved or bench.command("restore", saved) == ["0"]
        learnt = bench.in_c(*bench.task(Describe(bench.design.schema, sums=True))).samples
        assert not bench.in_c(*bench.task(KeepModel(bench.model, file=None))).sections
        return bench, learnt

    reader = design_of("anomaly").job.reader()
    normal, grown = (read_samples(lasting_fault(tmp_path / "log.csv", rows, loudness), reader) for rows in (0, 1500))
    saved, fault = bytes.fromhex(board(normal)[0].command("save")[0]), grown.batch(np.array([50]))[0]
    bench, learnt = board(grown, saved)
    assert bench.predict(fault)[0] == 1 and bench.predict(normal.batch(slice(1))[0])[0] == 0
    assert 0.8 * len(normal) <= learnt <= len(normal)
    assert board(replace(grown, answers=np.zeros_like(grown.answers)), saved)[1] > 8 * len(normal)


def test_it_predicts_with_its_own_constants_also_after_a_reset(bench):
    design, program = bench.design, bench.design.program
    train, _ = sound_parts(bench.samples, replace(design.job.reader(design.validation), hold_out="sample"))
    values = with_own_threshold(Runtime(), program, with_own_scaling(program, bench.model.values, train), train)
    x = np.stack([train.batch(slice(1))[0], 9 * train.batch(slice(1))[0]])
    assert not bench.in_c(*bench.task(KeepModel(bench.model, file=None))).sections
    saved = bytes.fromhex(bench.command("save")[0])
    bench.reset()
    assert bench.command("restore", saved) == ["0"]
    answers, scores = zip(*map(bench.predict, x), strict=True)
    np.testing.assert_allclose(scores, OnnxEngine(program).forward(values, x)[0], rtol=1e-4, atol=1e-4)
    assert answers == (0, int(program.loss == "anomaly"))
