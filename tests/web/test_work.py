"""The page's device and the Python one do the same tasks, and their replies must agree."""

import json
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch
from torch import nn

from edgefl.compiler import compile_model, read_values, standalone, standalone_layout
from edgefl_broker.protocol.notes import Code, unpack_notes
from edgefl_broker.protocol.replies import Remark, Reply, Section
from edgefl_broker.protocol.tasks import BlobName, CodecId, Kind, Option, Role, Task
from edgefl_broker.protocol.training import Optimizer, TrainingConfig
from edgefl_broker.protocol.wire import pack_names, unpack_names
from edgefl_device.agent.worker import Worker
from edgefl_device.codecs import codec_with, expanded
from edgefl_device.data import ReaderSettings, from_arrays, read_samples
from edgefl_device.engines.runtime import Runtime
from edgefl_device.objectives.feature_sums import FeatureSums
from edgefl_device.privacy import Guard
from edgefl_device.support.payloads import to_bytes
from edgefl_device.tasks.local import pack_shared

CLASSES, SHAPE, WIDTH = ("absent", "Run", "sit", "walk"), (3, 8), 6
SETTINGS = ReaderSettings(window=8, stride=4, validation=0.2)
RECIPE = TrainingConfig(seed=11, epochs=3, batch_size=16, learning_rate=0.05)
TRAIN = Task(kind=Kind.TRAIN, round=1, id=1, lineage=5, config=RECIPE)
METADATA = {"reader": "{}", "classes": json.dumps(CLASSES), "columns": json.dumps(["C", "a", "b"])}
FLOATS = {Section.UPDATE, Section.BUFFERS, Section.CONTROL_CHANGE, Section.CLASS_MEANS, Section.FEATURE_SCATTER}
DOUBLES = {Section.CHANNEL_SUMS, Section.TARGET_SUMS, Section.METRICS}
SUMS = {Section.FEATURE_SUMS, Section.TRAINING_SUMS}


def noise(*shape):
    return np.random.default_rng(1).normal(0, 0.1, shape).astype(np.float32)


@cache
def model(kind="mlp", bias=True, **options):
    """A program, its starting values, and the blobs that carry both."""
    torch.manual_seed(0)
    if kind == "cnn":
        body = [nn.Conv1d(3, 4, 3, bias=False), nn.BatchNorm1d(4), nn.ReLU(), nn.MaxPool1d(2), nn.Flatten()]
        body += [nn.Dropout(0.3), nn.Linear(12, WIDTH)]
    else:
        body = [nn.Flatten(), nn.Linear(24, WIDTH)]
    module = nn.Sequential(*body, nn.Tanh(), nn.Linear(WIDTH, len(CLASSES), bias=bias))
    program = compile_model(module, SHAPE, len(CLASSES), **options)
    values = read_values(program, module, np.float32([1, 0, 2]), np.float32([2, 1, 3]))
    blobs = {
        Role.CLASSES: pack_names(CLASSES),
        Role.COLUMNS: pack_names(["C", "a", "b"]),
        Role.PROGRAM: program.data,
        Role.CONSTANTS: to_bytes(values.constants),
        Role.MODEL: to_bytes(values.weights) + to_bytes(values.buffers),
    }
    return program, values, blobs


def assert_same_sums(ours, theirs):
    """But for rounding, which may move one of a filter's outputs across its cut."""
    assert ours.count == theirs.count
    for name in ("features", "scatter", "cross", "targets", "squares"):
        found, expected = getattr(ours, name), getattr(theirs, name)
        np.testing.assert_allclose(found, expected, rtol=0, atol=1e-4 * np.abs(expected).max(initial=1), err_msg=name)


class Twins:
    def __init__(self, node_device, folder, text=None, settings=SETTINGS, fresh=False):
        random, path = np.random.default_rng(0), folder / "log.csv"
        stretches = enumerate([("run", 150), ("sit", 120), ("stray", 20), ("walk", 170)])
        rows = [(*random.normal(mean, 2, 3), label) for mean, (label, count) in stretches for _ in range(count)]
        path.write_text(text or "a,b,c,label\n" + "".join("{:.4f},{:.4f},{:.4f},{}\n".format(*row) for row in rows))
        self.page, self.folder, self.path, self.settings = node_device, folder, path, settings
        self.page.open(path, settings)
        self.guard = Guard(None)
        self.python = Worker(
            lambda _: read_samples(path, settings),
            fresh=fresh,
            overrides=(),
            folder=folder,
            runtime=Runtime(),
            guard=self.guard,
        )
        self.python.prepare(1, settings.to_json())

    def reload(self):
        """The page reads the log again, and knows only what it has stored."""
        self.page.open(self.path, self.settings, afresh=False)

    def perform(self, task, blobs):
        task = replace(task, blobs={role: BlobName.of(data) for role, data in blobs.items()})
        found, self.model_file = self.page.perform(task, blobs)
        return found, Reply.decode(self.python.perform(task, blobs, lambda: True))

    def agree(self, task, blobs, optional=()):
        found, expected = self.perform(task, blobs)
        assert Section.ERROR not in expected.sections
        assert found.sections.keys() == expected.sections.keys() - set(optional)
        assert (found.task, found.samples, found.steps) == (expected.task, expected.samples, expected.steps)
        assert found.remarks == expected.remarks & ~(Remark.THROTTLED | Remark.NOT_THROTTLED)
        assert found.loss == pytest.approx(expected.loss, rel=1e-4, abs=1e-4)
        for section in found.sections:
            data = expected.sections[section]
            if section in SUMS:
                assert_same_sums(*(FeatureSums.from_bytes(each) for each in (found.sections[section], data)))
            elif section in (Section.BLOCK_THRESHOLDS, Section.COMPARISON):
                np.testing.assert_allclose(np.frombuffer(found.sections[section]), np.frombuffer(data), rtol=1e-3)
            elif section in FLOATS | DOUBLES:
                dtype = "<f4" if section in FLOATS else "<f8"
                ours, theirs = np.frombuffer(found.sections[section], dtype), np.frombuffer(data, dtype)
                np.testing.assert_allclose(
                    ours, theirs, rtol=1e-4 * (section is Section.METRICS), atol=1e-4, err_msg=section.name
                )
            else:
                assert bytes(found.sections[section]) == bytes(data), section.name
        return found


@pytest.fixture
def twins(node_device, tmp_path):
    return Twins(node_device, tmp_path)


@pytest.mark.parametrize("kind", ["mlp", "cnn"])
@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"momentum": 0.9, "weight_decay": 0.05},
        {"optimizer": Optimizer.ADAM, "learning_rate": 0.005, "weight_decay": 0.05},
        {"proximal": 0.5, "max_steps": 8},
        {"clip": 0.4, "weight_decay": 0.05, "label_offset": 0.5},
    ],
    ids=["sgd", "momentum", "adam", "proximal", "clipped and offset"],
)
def test_update_after_shuffled_steps(twins, kind, changes):
    reply = twins.agree(replace(TRAIN, config=replace(RECIPE, **changes)), model(kind)[2])
    assert reply.steps == changes.get("max_steps", 18)
    assert np.abs(np.frombuffer(reply.sections[Section.UPDATE], "<f4")).max() > 0.02


def test_control_variate_carries_over(twins):
    program, _, blobs = model()
    task, blobs = (
        replace(TRAIN, config=replace(RECIPE, momentum=0.5)),
        blobs | {Role.CONTROL: to_bytes(noise(program.weight_count))},
    )
    for number in (1, 2, 3):
        twins.agree(replace(task, id=number, after=number - 1), blobs)


def test_personal_model_learns_towards_prototypes_and_ends_in_the_model_file(twins):
    program, values, blobs = model("cnn", prototypes=True)
    prototypes = noise(len(CLASSES), WIDTH)
    prototypes[2] = np.nan
    blobs = blobs | {Role.PROTOTYPES: to_bytes(prototypes)}
    task = replace(TRAIN, options=Option.PERSONAL | Option.CLASS_MEANS, config=replace(RECIPE, prototype_weight=2))
    twins.agree(task, blobs)
    twins.agree(replace(task, id=2, after=1), blobs)
    twins.agree(Task(kind=Kind.EVALUATE, options=Option.PERSONAL | Option.LABEL_COUNTS, after=2), blobs)

    file = standalone(program, values, METADATA)
    layout = standalone_layout(program, file)
    keep = Task(kind=Kind.KEEP_MODEL, options=Option.PERSONAL, after=2)
    twins.agree(keep, {Role.MODEL_FILE: file, Role.MODEL_FILE_LAYOUT: to_bytes(layout, "<u4")})
    expected = (twins.folder / "model.onnx").read_bytes()
    assert len(twins.model_file) == len(expected) and expected != file
    for offset, length in layout[layout[:, 0] > 0].tolist():
        ours, theirs = (np.frombuffer(data, "<f4", length // 4, offset) for data in (twins.model_file, expected))
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-4)


@pytest.mark.parametrize("bias", [True, False])
def test_a_personal_model_outlasts_the_coming_of_new_classes(twins, bias):
    task, (before, _, blobs) = replace(TRAIN, options=Option.PERSONAL), model(bias=bias)
    twins.agree(task, blobs)
    score = Task(kind=Kind.EVALUATE, options=Option.PERSONAL, after=1)
    correct = twins.agree(score, blobs).sections[Section.CORRECT]
    module = nn.Sequential(nn.Flatten(), nn.Linear(24, WIDTH), nn.Tanh(), nn.Linear(WIDTH, 6, bias=bias))
    program = compile_model(module, SHAPE, 6)
    wider = {Role.CLASSES: pack_names([*CLASSES, "new", "newer"]), Role.PROGRAM: program.data}
    wider[Role.MODEL] = bytes(4 * program.weight_count)
    assert program.weight_count > before.weight_count
    assert twins.agree(score, blobs | wider).sections[Section.CORRECT] == correct


def test_broken_or_untrained_model_is_not_kept(twins):
    program, values, _ = model()
    file, keep = standalone(program, values, METADATA), Task(kind=Kind.KEEP_MODEL)
    poisoned = standalone(program, replace(values, weights=values.weights * np.nan), METADATA)
    for task, bad in [(keep, file[:-9]), (keep, file[:300]), (keep, poisoned), (replace(keep, options=4), file)]:
        reply, kept = twins.page.perform(task, {Role.MODEL_FILE: bad})
        assert (Section.ERROR in reply.sections, kept) == (True, b"")
    assert twins.page.perform(keep, {Role.MODEL_FILE: file})[1] == file


def test_compact_is_answered_in_a_codec_that_it_has(twins):
    reply, _ = twins.perform(replace(TRAIN, codec=CodecId.COMPACT), model()[2])
    in_four_bits, _ = twins.perform(replace(TRAIN, codec=4), model()[2])
    assert (reply.codec, reply.sections[Section.UPDATE]) == (4, in_four_bits.sections[Section.UPDATE])


def test_head_on_cached_features(twins):
    blobs = model(cached_features=True)[2]
    twins.agree(TRAIN, blobs)
    twins.agree(Task(kind=Kind.EVALUATE), blobs)


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_shared_samples_follow_its_own(twins, dtype):
    shared = from_arrays(np.abs(30 * noise(12, *SHAPE)).astype(dtype), np.arange(12) % 4, CLASSES)
    twins.agree(TRAIN, model()[2] | {Role.SHARED_SAMPLES: pack_shared(shared)})


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (Kind.DESCRIBE, Option.LABEL_COUNTS | Option.CHANNEL_SUMS),
        (Kind.EVALUATE, Option(0)),
        (Kind.EVALUATE, Option.ON_TRAINING_PART | Option.LABEL_COUNTS | Option.PREDICTIONS),
        (Kind.CLASS_STATISTICS, Option.FEATURE_SCATTER | Option.LABEL_COUNTS),
    ],
)
def test_figures_about_the_data(twins, kind, options):
    scale = {Role.HISTOGRAM_SCALE: to_bytes([[1, 0, 2], [0.5, 1, 3]])}
    twins.agree(Task(kind=kind, options=options), model("cnn")[2] | scale)


def test_introduction_names_its_own_classes_and_columns(twins):
    reply = twins.agree(Task(kind=Kind.DESCRIBE), {})
    assert unpack_names(reply.sections[Section.CLASSES]) == ("run", "sit", "stray", "walk")


@pytest.mark.parametrize("bits", [8, 4])
def test_error_feedback_carries_over_and_rolls_back(twins, bits):
    program, _, blobs = model()

    def update(**changes):
        reply, _ = twins.perform(replace(TRAIN, **{"codec": bits} | changes), blobs)
        return expanded(
            codec_with(reply.codec).decode(reply.sections[Section.UPDATE], program.weight_count)
        ), reply.remarks

    exact, first = update(codec=32)[0], update(id=2)[0]
    assert np.abs(first - exact).max() > 1e-4
    np.testing.assert_allclose(first + update(id=3, after=2, codec=32)[0], 2 * exact, rtol=0, atol=1e-6)
    lost = update(id=4, after=2)[0]
    np.testing.assert_array_equal(update(id=5, after=2)[0], lost)
    np.testing.assert_array_equal(update(id=6, after=5, saved=2, lineage=6)[0], first)
    np.testing.assert_array_equal(update(id=7, after=2)[0], lost)
    afresh, remarks = update(id=8, after=4)
    np.testing.assert_array_equal(afresh, first)
    assert remarks == Remark.STATE_LOST


@pytest.mark.parametrize(("batch_size", "steps"), [(16, 1), (4, 3)])
def test_training_ends_early_for_a_deadline_but_not_under_the_floor(twins, batch_size, steps):
    reply, _ = twins.perform(replace(TRAIN, seconds=1e-9, config=replace(RECIPE, batch_size=batch_size)), model()[2])
    assert (reply.steps, reply.remarks) == (steps, Remark.CUT_SHORT)


def test_no_update_is_of_fewer_than_ten_samples(twins):
    for reply in twins.perform(replace(TRAIN, config=replace(RECIPE, batch_size=3, max_steps=3)), model()[2]):
        assert reply.sections.keys() == {Section.ERROR}
        assert b"fewer than 10 samples" in bytes(reply.sections[Section.ERROR])


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({Role.COLUMNS: pack_names(["a", "b", "z"])}, 'lacks the feature column "z"'),
        ({Role.COLUMNS: pack_names(["a", "b"])}, "its samples have the shape"),
        ({Role.CLASSES: pack_names("wxyz")}, "none of its classes"),
        ({Role.CONSTANTS: bytes(24)}, "training diverged"),
    ],
)
def test_what_cannot_be_done_is_named_in_the_reply(twins, changes, cause):
    for reply in twins.perform(TRAIN, model()[2] | changes):
        assert cause in str(reply.sections[Section.ERROR], "utf-8")
        assert (Remark.DIVERGED in reply.remarks) == (cause == "training diverged")


def test_no_reading_leaves_in_a_note(node_device, tmp_path):
    rows = [f"{a:.3f},{b:.3f},{c:.3f},walk\n" for a, b, c in noise(400, 3)]
    rows[50] = "7654321,0,0,walk\n"
    twins = Twins(node_device, tmp_path, "a,b,c,label\n" + "".join(rows), replace(SETTINGS, hold_out="sample"))
    notes = unpack_notes(twins.agree(Task(kind=Kind.DESCRIBE), model()[2]).sections[Section.NOTE])
    assert [(note.code, note.column, note) for note in notes] == [
        (Code.IMPOSSIBLE_VALUES, "a", ""),
        (Code.SAMPLES_LEFT_OUT, "", ""),
    ]


def test_a_head_without_a_bias_refuses_label_offset_and_is_no_divergence(twins):
    for reply in twins.perform(replace(TRAIN, config=replace(RECIPE, label_offset=0.5)), model(bias=False)[2]):
        assert "nn.Linear with a bias" in str(reply.sections[Section.ERROR], "utf-8")
        assert Remark.DIVERGED not in reply.remarks
