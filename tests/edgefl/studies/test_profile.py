import json
import os
import subprocess
import sys
import zipfile
from dataclasses import replace

import numpy as np
import pytest
from typer.testing import CliRunner

import edgefl
from edgefl.cli import app
from edgefl.fleet.requests import Evaluate
from edgefl.job import load_job
from edgefl.strategies import evaluation
from edgefl.studies.profiling import compile_job, profile
from edgefl.studies.profiling.display import print_profile
from edgefl_broker.errors import EdgeflError
from edgefl_broker.protocol.tasks import Role
from edgefl_device.profile.script import Script, blob_members, read_member
from tests.support.brokers import Mosquitto
from tests.support.fleets import serve_with_threads

MODEL = """
from collections import OrderedDict
from torch import nn

def build(shape, classes):
    layers = {"heavy": nn.Conv2d(8, 32, 7, padding=3), "norm": nn.BatchNorm2d(32), "pool": nn.AdaptiveAvgPool2d(1)}
    return nn.Sequential(OrderedDict(layers, flatten=nn.Flatten(), light=nn.Linear(32, classes)))
"""
JOB = """
name = "pump"
[model]
source = "model.py:build"
[data]
shape = [8, 12, 12]
classes = 3
[training]
batch_size = 64
"""
# Any import of these fails, in the command and in the process that it starts.
BASE_INSTALL = "import sys\nsys.modules.update(dict.fromkeys(['torch', 'onnx', 'sklearn', 'scipy', 'edgefl.job']))"


def small(*overrides):
    model = {"source": "mlp", "args": {"hidden": [64]}}
    job = {"rounds": 5, "model": model, "data": {"shape": [64], "classes": 4}, "split": {"devices": 3}}
    return load_job(job, overrides)


def arrays(count, classes=4):
    return np.random.default_rng(0).normal(500, 100, (count, 64)).astype(np.float32), np.arange(count) % classes


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    folder = tmp_path_factory.mktemp("profile")
    (folder / "model.py").write_text(MODEL)
    (folder / "job.toml").write_text(JOB)
    result = CliRunner().invoke(app, ["compile", str(folder / "job.toml"), "--out", str(folder / "job.edgefl")])
    assert result.exit_code == 0, result.exception
    return folder / "job.edgefl"


@pytest.fixture(scope="module")
def figures(program, tmp_path_factory):
    """From the command, on the base install. A device with little memory trains on ONNX Runtime."""
    site = tmp_path_factory.mktemp("site")
    (site / "sitecustomize.py").write_text(BASE_INSTALL)
    command = [sys.executable, "-m", "edgefl", "profile", program, "--samples", "128", "--memory", "1GB", "--json"]
    environment = os.environ | {"EDGEFL_ENGINE": "onnx", "PYTHONPATH": os.pathsep.join([str(site), *sys.path])}
    done = subprocess.run(command, capture_output=True, text=True, env=environment, check=False)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_the_base_install_profiles_a_compiled_job(figures):
    assert (figures["weights"], figures["samples"]) == (32 * (8 * 49 + 1) + 2 * 32 + 3 * 33, 128)
    assert figures["seconds"]["steps"] == 2  # a fifth of the samples is held out
    assert min(figures["seconds"]["step"], figures["seconds"]["round"]) > 0
    batches = sorted({setting["batch_size"] for setting in figures["sweep"]})
    assert batches == [16, 32, 64, pytest.approx(0.8 * 128, abs=10)]
    assert figures["fit"]["fits"]


def test_layers_go_by_the_users_names(figures):
    shares = {layer["name"]: layer["share"] for layer in figures["layers"]}
    assert {"heavy", "norm"} <= shares.keys() <= {"heavy", "norm", "pool", "flatten", "light", "(other)"}
    assert sum(shares.values()) == pytest.approx(1)
    assert list(shares.values()) == sorted(shares.values(), reverse=True)


def test_the_parts_of_memory_add_up_to_the_peak(figures):
    memory = dict(figures["memory"])
    assert memory.pop("peak") == sum(memory.values())
    assert memory["data"] == pytest.approx(128 * 4 * 8 * 12 * 12, rel=0.02)
    assert memory["activations"] > memory["weights"] > memory["optimiser"] > memory["herding"] == 0


def test_a_batch_that_does_not_fit_names_one_that_does(program, figures):
    limit = figures["memory"]["peak"] - figures["memory"]["activations"] // 3
    fit = profile(program, samples=128, memory=limit, sweep=False)["fit"]
    assert not fit["fits"]
    assert "BatchNorm needs each batch of 64 whole" in fit["reason"]
    assert "MB of memory" not in fit["reason"]  # the peak is the one figure
    assert 1 < fit["largest_batch"] < 64 < figures["fit"]["largest_batch"]


def test_tables_show_the_figures_and_leave_names_as_text(figures, capsys):
    sensors = {"temperature": 81.25, "power": None, "throttled": True}
    print_profile(figures | {"job": "[bold]pump\x1b", "sensors": sensors})
    shown = capsys.readouterr().out
    for expected in ("[bold]pump\\x1b", "heavy", "activations", "masked / float32 (this job)", "It fits in 1,000.0 MB"):
        assert expected in shown
    assert "temperature 81.2 °C; power has no sensor; throttling yes" in shown
    print_profile(figures | {"sensors": dict.fromkeys(sensors)})
    assert "no readable sensors" in capsys.readouterr().out


def test_ridge_costs_one_exchange_as_in_a_real_run(tmp_path, capsys):
    job, (x, y) = load_job({"model": {"args": {"features": 200}}, "data": {"shape": [64], "classes": 4}}), arrays(300)
    np.savez(tmp_path / "own.npz", x=x, y=y)
    figures = profile(job, data=tmp_path / "own.npz", memory="150MB")
    assert (figures["strategy"], figures["rounds"], figures["seconds"]["steps"]) == ("ridge", 1, 0)
    assert figures["seconds"]["round"] > 0 and figures["fit"]["fits"]
    job = load_job(job, ["fleet.min_devices=1"])
    with Mosquitto(tmp_path) as broker:
        result = serve_with_threads(job, broker.url, {"a": tmp_path / "own.npz"}, tmp_path)
    assert figures["bytes"][0]["total"] == pytest.approx({"up": result.bytes_up, "down": result.bytes_down}, rel=0.02)
    print_profile(figures)
    shown = capsys.readouterr().out
    assert f"{figures['features']} frozen features" in shown and "batch" not in shown and "step" not in shown


def test_bytes_are_a_real_runs_for_a_device_that_lacks_classes(tmp_path):
    job, (x, y) = small("strategy.name=fedproto", "rounds=12", "model.args.hidden=[256]"), arrays(60, classes=2)
    np.savez(tmp_path / "own.npz", x=x, y=y)
    predicted = profile(job, data=tmp_path / "own.npz", sweep=False)["bytes"][0]["total"]
    with Mosquitto(tmp_path) as broker:
        result = serve_with_threads(job, broker.url, {"a": tmp_path / "own.npz"}, tmp_path)
    assert predicted == pytest.approx({"up": result.bytes_up, "down": result.bytes_down}, rel=0.02)


@pytest.mark.parametrize(
    "keys",
    [
        "strategy.name=scaffold strategy.head=closed-form fleet.codec=int4 fleet.codec_down=int4",
        "strategy.name=fedconcat strategy.clusters=2 strategy.head_rounds=7",
        "strategy.name=ifca strategy.clusters=2 fleet.evaluate_every=2",
        "rounds=1 fleet.codec_down=int8 fleet.share_histograms=true",
    ],
)
def test_three_recorded_rounds_foretell_a_whole_runs_bytes(tmp_path, monkeypatch, keys):
    job = small(*keys.split(), "split.kind=dirichlet", "split.alpha=5")
    rows = Script.read(compile_job(job, out=tmp_path / "job.edgefl")).traffic
    if not job.fleet.share_histograms:  # as in `serve`, which a profile follows; a simulation always asks by class
        plain = {"by_class": False, "predictions": False}
        monkeypatch.setattr(evaluation, "Evaluate", lambda model, **options: Evaluate(model, **options | plain))
    result = edgefl.simulate(job, data=arrays(300), out=tmp_path / "run", workers=1, report=False)
    assert rows[-1 if job.rounds == 1 else 0]["total"] == pytest.approx(
        {"up": result.bytes_up / 3, "down": result.bytes_down / 3}, rel=0.01
    )
    alike = {row["codec"]: row["round"] for row in rows if row["codec"] == row["codec_down"]}
    assert alike["float32"]["up"] > 3 * alike["int8"]["up"] > 4.5 * alike["int4"]["up"]
    assert alike["float32"]["down"] > alike["int8"]["down"] > alike["int4"]["down"]


def test_a_compiled_job_holds_the_named_model_and_none_of_the_shared_samples(tmp_path):
    x, y = arrays(40)
    np.savez(tmp_path / "shared.npz", x=x, y=y)
    path = compile_job(small("strategy.name=sharing", f"strategy.shared={tmp_path / 'shared.npz'}"), out=tmp_path / "a")
    task = next(task for task in Script.read(path).tasks if Role.SHARED_SAMPLES in task.blobs)
    blob = read_member(path, blob_members(task)[Role.SHARED_SAMPLES])
    assert len(blob) == pytest.approx(x.nbytes / 2, rel=0.06)
    assert not any(row.tobytes() in blob for row in x)

    models = {"big": {"source": "mlp"}, "tiny": {"source": "mlp", "args": {"hidden": [2]}, "min_memory": "1MB"}}
    job = {"models": models, "data": {"shape": [64], "classes": 4}, "strategy": {"name": "alone"}}
    task = Script.read(compile_job(job, out=tmp_path / "b", model="tiny")).tasks[2]
    assert task.blobs[Role.MODEL].length == 4 * (65 * 2 + 3 * 4)
    with pytest.raises(EdgeflError, match=r'no model "tini"\. Did you mean tiny'):
        compile_job(job, out=tmp_path / "c", model="tini")


def test_damaged_foreign_and_later_files_are_refused(program, tmp_path):
    data, path = program.read_bytes(), tmp_path / "other.edgefl"
    for content in (b"", b"rounds = 3", data[: len(data) // 2], data[:60] + bytes(40) + data[100:]):
        path.write_bytes(content)
        with pytest.raises(EdgeflError, match="damaged, or was not written by `edgefl compile`"):
            Script.read(path)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("script.json", '{"format": 3}')
    with pytest.raises(EdgeflError, match=r"format 3.*Upgrade edgefl"):
        Script.read(path)


def test_a_script_comes_back_as_it_was_written(program, tmp_path):
    script = replace(Script.read(program), job="é")
    script.write(tmp_path / "again", {})
    assert Script.read(tmp_path / "again") == script


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--provider abacus", 'no execution provider "abacus"'),
        ("--memory lots", "not a size"),
        ("--samples 5 --data .", "not both"),
        ("--data nowhere.npz", "nowhere.npz does not exist"),
        ("--model big", "holds one model"),
        ("--flash 1MB", "goes with a microcontroller"),
        ("--target cortex-m4", "needs the job file"),
    ],
)
def test_mistakes_are_named_before_any_work(arguments, message):
    error = CliRunner().invoke(app, ["profile", "absent.edgefl", *arguments.split()]).exception
    assert isinstance(error, EdgeflError)
    assert message in str(error)


def test_data_that_the_job_cannot_use_is_named(program, tmp_path):
    np.savez(tmp_path / "own.npz", x=np.zeros((9, 5)), y=np.arange(9) % 3)
    with pytest.raises(EdgeflError, match=r"own.npz has samples of the shape \[5\]"):
        profile(program, data=tmp_path / "own.npz")


def test_more_samples_than_the_machine_holds_are_refused(program):
    with pytest.raises(EdgeflError, match="more than this machine has"):
        profile(program, samples=10**12)


def test_the_cortex_m4_target_takes_memory_as_its_ram(tmp_path):
    (job := tmp_path / "job.toml").write_text("training.epochs = 1\n[data]\nshape = [4096]\nclasses = 4")
    error = CliRunner().invoke(app, ["profile", str(job), "--target", "cortex-m4", "--memory", "20kB"]).exception
    assert isinstance(error, EdgeflError)
    assert "RAM" in str(error)
    assert "20,000" in str(error)


def test_compile_never_overwrites_a_job_file(program):
    with pytest.raises(EdgeflError, match="names a job file"):
        compile_job(program.with_name("job.toml"), out=program.with_name("job.toml"))


def test_the_profile_names_its_engine(figures, capsys):
    assert (figures["engine"], figures["engine_description"]) == ("onnx", "ONNX Runtime, because it was asked for")
    native = profile(small(), engine="native", samples=100, sweep=False)
    print_profile(native)
    assert native["engine"] == "native" and native["seconds"]["step"] > 0
    assert "It trains on the native engine" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("kind", "model", "data"),
    [
        ("regression", "mlp", {"target": "wear"}),
        ("forecast", "linear", {"target": "b", "horizon": 3}),
        ("anomaly", "autoencoder", {}),
    ],
)
def test_every_objective_can_be_profiled(kind, model, data):
    data = data | {"shape": [2, 8], "window": 8, "features": ["a", "b"]}
    job = {"rounds": 5, "objective": {"kind": kind}, "model": {"source": model}, "data": data}
    figures = profile(load_job(job, ["training.epochs=1"]), samples=100, sweep=False)
    assert figures["seconds"]["steps"] > 1 and figures["bytes"][0]["round"]["up"] > figures["weights"]


def test_own_data_can_be_used_with_a_model_whose_file_travels_in_parts(tmp_path):
    np.savez(tmp_path / "own.npz", x=np.random.default_rng(0).normal(5, 2, (40, 600)), y=np.arange(40) % 2)
    job = {"model": {"source": "linear"}, "data": {"shape": [600], "classes": 2}}
    assert edgefl.profile(job, data=tmp_path / "own.npz", sweep=False, engine="onnx")["samples"] == 40
