"""Ridge on the C library, held to the program's own ONNX graph and to the definition of the sums."""

import random
from dataclasses import replace

import numpy as np
import pytest

from edgefl.fleet.requests import Evaluate, KeepModel, SumFeatures
from edgefl.job import load_job
from edgefl.platforms.firmware.library import design_firmware
from edgefl.strategies.ridge.fits import fitted
from edgefl.strategies.ridge.pool import Pool
from edgefl_broker.errors import EdgeflError
from edgefl_broker.protocol.messages import Chunk
from edgefl_broker.protocol.replies import Section
from edgefl_device.data import read_samples
from edgefl_device.engines import OnnxEngine
from edgefl_device.objectives.feature_sums import FeatureSums
from edgefl_device.tasks.thresholds import with_own_scaling
from tests.firmware.bench import noise
from tests.support.logs import machine_log


@pytest.fixture
def board_of(bench_of, design_of, tmp_path):
    def start(name):
        design = design_of(f"ridge {name}")
        if design.job.objective.traits.has_classes:
            return bench_of(design, by_class(design, 40, 30, 30))
        return bench_of(design, read_samples(machine_log(tmp_path / "log.csv", rows=1200), design.job.reader()))

    return start


def by_class(design, *counts):
    """Each class has a level and a loudness of its own. Fewer of a class are the first of more."""
    labels = np.repeat(np.arange(len(counts)), counts)
    parts = [
        label + (1 + label) * np.random.default_rng(label).standard_normal((count, *design.schema.shape), np.float32)
        for label, count in enumerate(counts)
    ]
    return replace(noise(design, len(labels)), values=np.concatenate(parts), labels=labels)


def summed(bench, whole=True, **fields):
    request = SumFeatures(bench.model, whole=whole, lasting=True)
    task, blobs = bench.task(request, **fields)
    bench.last_task, reply = task, bench.in_c(task, blobs)
    assert Section.ERROR not in reply.sections, bytes(reply.sections[Section.ERROR])
    return request.read("mcu", task, reply)


def solved(bench):
    found = summed(bench)
    return fitted(bench.model, Pool.empty(*found.total.cross.shape).added([found], None), bench.design.job)[0]


def in_onnx(bench, model, x):
    own = bench.samples.subset(np.arange(summed(bench).trained.count)) if model.program.own_scaling else None
    values = model.values if own is None else with_own_scaling(model.program, model.values, own)
    return OnnxEngine(model.program).forward(values, x)


def assert_same_sums(found, features, targets):
    expected, spread = FeatureSums.of(features, targets), features.std(axis=0) + 1e-3
    assert found.count == len(features)
    np.testing.assert_allclose(found.mean / spread, expected.mean / spread, atol=0.02)
    scale = found.count * np.outer(spread, spread)
    np.testing.assert_allclose(found.square() / scale, expected.square() / scale, atol=0.03)
    np.testing.assert_allclose(found.targets, expected.targets, atol=1e-2)
    np.testing.assert_allclose(found.squares, expected.squares, rtol=1e-3)
    scale = found.count * spread[:, None] * targets.std(axis=0).clip(min=0.1)
    np.testing.assert_allclose(found.centred_cross() / scale, expected.centred_cross() / scale, atol=0.02)


@pytest.mark.parametrize("name", ["windows", "table", "forecast", "anomaly"])
def test_sums_are_those_of_the_graphs_features(name, board_of):
    bench = board_of(name)
    total, samples, program = summed(bench).total, bench.samples, bench.model.program
    assert len(samples) - 10 < total.count <= len(samples)
    x = samples.batch(slice(total.count))
    trivial, features = in_onnx(bench, bench.model, x)  # its weights are zero
    if name == "forecast":
        targets = samples.targets(slice(total.count)) - trivial
    else:
        targets = np.eye(program.outputs)[samples.labels] if name != "anomaly" else np.zeros((len(x), 0))
    assert_same_sums(total, features, targets)


@pytest.mark.parametrize("name", ["windows", "table", "regression", "forecast"])
def test_it_predicts_as_the_graph_does_also_after_a_reset(name, board_of):
    bench = board_of(name)
    model, x = solved(bench), bench.samples.batch(slice(None, None, 9))
    expected = in_onnx(bench, model, x)[0]
    assert not bench.in_c(*bench.task(KeepModel(model, file=None))).sections
    saved = bytes.fromhex(bench.command("save")[0])
    bench.reset()
    assert bench.command("restore", saved) == ["0"] and np.ptp(expected, axis=0).max() > 0.5
    np.testing.assert_allclose([bench.predict(one)[1] for one in x], expected, atol=0.01 * np.ptp(expected))


def test_validation_samples_are_scored_by_weights_that_have_not_learnt_them(board_of):
    bench = board_of("table")
    found, model = summed(bench), solved(bench)
    request = Evaluate(model, by_class=True)
    task, blobs = bench.task(request)
    evaluation = request.read("mcu", task, bench.in_c(task, blobs))
    held_out = np.r_[30:40, 60:70, 90:100]
    scores = in_onnx(bench, model.validated, bench.samples.batch(held_out))[0].astype(np.float64)
    losses = np.log(np.exp(scores).sum(axis=1)) - scores[np.arange(30), bench.samples.labels[held_out]]
    assert (found.trained.count, evaluation.samples) == (70, 30)
    assert evaluation.loss == pytest.approx(losses.mean(), rel=0.02)


def test_its_detector_passes_normal_running_and_catches_a_spike_and_a_stuck_channel(board_of):
    bench = board_of("anomaly")
    model, x = solved(bench), bench.samples.batch(slice(None))
    request = Evaluate(model)
    task, blobs = bench.task(request)
    assert len(request.read("mcu", task, bench.in_c(task, blobs)).block_thresholds) == len(model.program.blocks)
    assert not bench.in_c(*bench.task(KeepModel(model, file=None))).sections
    assert np.mean([bench.predict(one)[0] for one in x]) < 0.02
    spike, stuck = x[5].copy(), x[5].copy()
    spike[1, 7] += 12 * x[:, 1].std()
    stuck[2] = stuck[2, 0]
    assert bench.predict(spike)[0] == bench.predict(stuck)[0] == 1


def test_a_quiet_boards_detector_is_as_keen_in_a_noisy_fleet(board_of):
    bench = board_of("anomaly")
    quiet, x = bench.samples, bench.samples.batch(slice(None))
    bench.samples = replace(quiet, values=quiet.values + np.random.default_rng(0).normal(0, 3, quiet.values.shape))
    bench.reset()
    model, bench.samples = solved(bench), quiet
    bench.reset()
    bench.in_c(*bench.task(KeepModel(model, file=None)))
    shaken = x[:20] + np.random.default_rng(1).normal(0, 1, x[:20].shape)
    assert all(bench.predict(one)[0] for one in shaken) and not any(bench.predict(one)[0] for one in x[:20])


def test_raw_readings_give_what_their_values_give_and_wild_ones_are_clipped_and_counted(board_of):
    bench = board_of("windows")
    bench.in_c(*bench.task(KeepModel(solved(bench), file=None)))
    x = bench.samples.batch(slice(None))
    low, high = x.min(axis=(0, 2))[:, None], x.max(axis=(0, 2))[:, None]
    counts = np.rint((x[3] - (low + high) / 2) / (high - low) * 2 * 32767).astype("<i2")
    scores = np.frombuffer(bytes.fromhex(bench.command("readings", counts.tobytes())[0].split()[1]), "<f4")
    np.testing.assert_allclose(scores, bench.predict(x[3])[1], atol=0.01 * np.ptp(scores))
    assert bench.command("clipped") == ["0"]
    for wild in (1e30, np.inf, np.nan):  # the sanitizer would end the driver at an overflow
        signs = np.random.default_rng(0).choice([-1, 1], x[0].shape)
        assert np.isfinite(bench.predict(wild * signs)[1]).all()
    assert bench.command("clipped") == [str(3 * x[0].size)]


def test_samples_far_outside_the_fleets_scale_are_summed_without_overflow_and_reported(board_of):
    bench = board_of("windows")
    bench.samples = replace(bench.samples, values=1e6 * bench.samples.values)
    bench.reset()
    request = SumFeatures(bench.model, whole=True, lasting=True)
    task, blobs = bench.task(request)
    reply = bench.in_c(task, blobs)
    assert Section.NOTE in reply.sections and request.read("mcu", task, reply).total.count == 100


def test_no_sum_and_no_difference_of_two_is_of_a_few_samples(bench_of, design_of):
    design = design_of("ridge table")
    bench, earlier = bench_of(design, by_class(design, 23, 4)), np.zeros((2, 3))
    for counts, expected in [((23, 4), 23), ((27, 9), 23), ((34, 12), 45), ((35, 21), 45), ((61, 22, 10), 85)]:
        bench.hold(by_class(design, *counts))
        found = summed(bench)
        assert (found.total.count, found.senders[0].held_back) == (expected, sum(counts) - expected)
        now = np.rint([found.trained.targets, found.total.targets])
        edges = np.sort(np.concatenate([earlier, now, np.zeros((1, 3))]), axis=0)
        assert not ((np.diff(edges, axis=0) > 0) & (np.diff(edges, axis=0) < 10)).any()
        earlier = now


def test_a_board_with_nothing_new_sends_no_triangle_and_one_that_was_reset_sends_all(board_of):
    bench = board_of("table")
    first = summed(bench)
    again = summed(bench, whole=False, after=bench.last_task.id)
    assert not again.total.count and not again.senders[0].whole
    bench.reset()
    afresh = summed(bench, whole=False, after=bench.last_task.id)
    assert afresh.senders[0].replaces and afresh.total.to_bytes() == first.total.to_bytes()


def test_lost_chunks_change_nothing(board_of):
    bench, dice = board_of("windows"), random.Random(0)
    clean, heard = summed(bench), sum(isinstance(one, Chunk) for one in bench.heard)
    bench.lose = lambda: dice.random() < 0.1
    assert summed(bench).total.to_bytes() == clean.total.to_bytes()
    assert sum(isinstance(one, Chunk) for one in bench.heard) > 2 * heard


def test_samples_that_change_between_two_tiles_begin_the_reply_again(board_of, design_of):
    bench = board_of("windows")
    other = replace(bench.samples, values=bench.samples.values[:, :, ::-1].copy())

    def swap():
        if sum(isinstance(one, Chunk) for one in bench.heard) > 20 and bench.samples is not other:
            bench.hold(other)

    bench.lose = swap
    total = summed(bench).total
    assert bench.samples is other
    assert_same_sums(total, in_onnx(bench, bench.model, other.values)[1][: total.count], np.eye(4)[other.labels])


def test_features_are_as_many_as_fit():
    job = load_job({"data": {"shape": [6, 128], "classes": 6}})
    usual, small, large = (design_firmware(job, ram=ram) for ram in (None, 30_000, 200_000))
    assert (usual.features, large.features) == (256, 256) and large.tile > 10 * usual.tile
    assert small.features < 256 and small.fits(30_000)


@pytest.mark.parametrize("shape", [[1, 12, 12], [1, 4096]])
def test_pictures_and_long_sounds_get_a_network_unless_the_job_insists_on_ridge(shape):
    keys = {"data": {"shape": shape, "classes": 3}}
    assert design_firmware(load_job(keys)).job.strategy.name == "soap"
    with pytest.raises(EdgeflError, match="cannot compute the features of pictures"):
        design_firmware(load_job(keys | {"strategy": {"name": "ridge"}}))
