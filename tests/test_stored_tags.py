"""What stored files call things never changes, and a stored run keeps the defaults that it began with."""

import inspect
import json
from dataclasses import asdict, dataclass, fields
from typing import get_args

import numpy as np
import pytest

import edgefl
from edgefl.compiler.models.built_in import BUILT_IN as MODELS
from edgefl.coordinator.store.defaults import flattened, recorded_defaults
from edgefl.coordinator.store.tree import dump_tree, load_tree
from edgefl.job import Job, load_job
from edgefl.job.clock import Group
from edgefl.job.model import FrontEndTable
from edgefl.job.training import TrainingTable
from edgefl.privacy.journal import Book, Sum
from edgefl.privacy.requests import Entry
from edgefl.privacy.summing import MaskedSum
from edgefl.strategies.fedadam import FedAdam
from edgefl.strategies.registry import BUILT_IN
from edgefl.support.tags import TAGS, field_tags, stored
from edgefl_device.data import ReaderSettings
from edgefl_device.engines.native.layers import AnyLayer
from edgefl_device.privacy import steps
from tests.support.fleets import metrics, small_job, weights
from tests.support.stored import STORED, unpacked

FIXED = json.loads((STORED / "tags-2.json").read_text())


def fixed_things():
    ours = {tag: list(field_tags(kind).values()) for kind, tag in TAGS.items() if kind.__module__.startswith("edgefl")}
    journal = [[field.name for field in fields(kind)] for kind in (Book, Sum, Entry, MaskedSum, steps.Group)]
    for table in (FrontEndTable, Group):
        table.model_rebuild()  # which gives it its signature
    defaults = {
        name: {
            key: one.default for key, one in inspect.signature(kind).parameters.items() if one.default is not one.empty
        }
        for name, kind in {
            **MODELS,
            "front_end": FrontEndTable,
            "clock.groups": Group,
        }.items()
    }
    defaults["reader"] = asdict(ReaderSettings.from_json("{}"))
    return json.loads(json.dumps({"tags": ours | dict(enumerate(journal)), "defaults": defaults}))


def test_every_tag_of_a_class_or_field_is_still_known():
    now = fixed_things()["tags"]
    assert {tag: set(then) - set(now[tag]) for tag, then in FIXED["tags"].items()} == {
        tag: set() for tag in FIXED["tags"]
    }


def test_so_is_every_kind_of_layer():
    """A stored program whose layers cannot be read would fall back to ONNX Runtime."""
    now = {kind.__struct_config__.tag: list(kind.__struct_fields__) for kind in get_args(AnyLayer)}
    assert json.loads((STORED / "layers-1.json").read_text()).items() <= now.items()


def test_the_defaults_that_no_run_records_stay_as_they_are():
    """Stored models leave out the reader's, and runs those of a built-in model, a front end and a clock's group."""
    now = dict(flattened(fixed_things()["defaults"]))
    assert {key: now[key] for key, _ in flattened(FIXED["defaults"])} == dict(flattened(FIXED["defaults"]))


def test_a_class_and_its_field_can_be_renamed():
    @stored("test.Pair")
    @dataclass
    class Before:
        old: int

    @stored("test.Pair", new="old")
    @dataclass
    class After:
        new: int

    assert load_tree(dump_tree([Before(3)], {"test.Pair": Before}), {"test.Pair": After}) == [After(3)]


def test_runs_that_recorded_no_defaults_get_those_of_their_release():
    then, assumed = json.loads((STORED / "names-2.json").read_text())["job_defaults"], recorded_defaults(None)
    named = {f"strategy {key[0]}: {key[1]}": value for key, value in flattened(assumed.pop("strategies"))}
    named |= {".".join(key): value for key, value in flattened(assumed)}
    assert named == {key: then[key] for key in named}
    assert all(key.startswith(("models.", "model.args")) or then[key] is True for key in then.keys() - named.keys())


@pytest.fixture
def change_defaults(monkeypatch):
    """As a later release might: of a table's key, and of a strategy's own."""

    @dataclass(frozen=True)
    class LaterAdam(FedAdam):
        beta1: float = 0.1

    def rebuild():
        TrainingTable.model_rebuild(force=True)
        monkeypatch.setattr(Job.model_fields["training"], "default", TrainingTable())
        Job.model_rebuild(force=True)

    def change():
        monkeypatch.setattr(TrainingTable.model_fields["epochs"], "default", 3)
        rebuild()
        LaterAdam.__module__ = FedAdam.__module__
        monkeypatch.setitem(BUILT_IN, "fedadam", LaterAdam)
        assert load_job({"training": {"momentum": 0.5}}).training.epochs == 3

    yield change
    monkeypatch.undo()
    rebuild()


def test_a_run_resumes_with_the_defaults_that_it_began_with(tmp_path, change_defaults):
    def run(name, *overrides):
        job = small_job("strategy.name=fedadam", *overrides)
        return weights(edgefl.simulate(job, out=tmp_path / name, workers=1, report=False).folder)

    whole = run("whole")
    run("resumed", "rounds=1")
    change_defaults()
    assert not np.allclose(run("new"), whole)
    run("resumed", "rounds=2", "training.epochs=1")
    np.testing.assert_array_equal(run("resumed"), whole)
    with pytest.raises(edgefl.EdgeflError, match=r"training\.epochs was the default and is now 3"):
        run("resumed", "rounds=4", "training.epochs=3")


def test_so_does_a_run_of_a_release_that_recorded_none(tmp_path, change_defaults):
    site = unpacked("site-2", tmp_path)
    change_defaults()
    edgefl.simulate(site / "fedadam.toml", out=site / "fedadam", workers=1, report=False)
    expected = json.loads((site / "expected.json").read_text())["fedadam"]
    np.testing.assert_allclose([line["loss"] for line in metrics(site / "fedadam")], expected, rtol=1e-4)
