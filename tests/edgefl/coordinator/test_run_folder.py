"""Nothing good in a run folder is lost, whatever happens to its other files."""

import json
import zipfile

import pytest

import edgefl
from edgefl import EdgeflError
from tests.support.fleets import metrics
from tests.test_stored_formats import ARCHIVE


def contents(run):
    return {path.name: path.read_bytes() for path in run.glob("*.*") if path.name != "status.json"}


@pytest.mark.parametrize("head", ["trained", "closed-form"])
@pytest.mark.parametrize("harm", ["cut", "deleted"])
def test_damaged_results_are_rebuilt_from_the_checkpoint(toy, head, harm):
    run = toy.run(f"strategy.head={head}")
    before, names = contents(run), ("model.onnx", "weights.safetensors", "summary.json", "job.json")
    for name in (*names, "fleet.json"):
        (run / name).unlink() if harm == "deleted" else (run / name).write_bytes(before[name][:100])
    toy.run(f"strategy.head={head}", out=run)
    assert {name: contents(run)[name] for name in names} == {name: before[name] for name in names}
    fleet, earlier = (json.loads(own["fleet.json"]) for own in (contents(run), before))
    assert (fleet["classes"], fleet["mean"]) == (earlier["classes"], earlier["mean"])
    assert {device: said["samples"] for device, said in fleet["devices"].items()} == {"a": 12, "b": 20, "c": 31}


def test_a_folder_with_history_and_no_checkpoint_is_never_started_afresh(toy):
    run = toy.run()
    (run / "checkpoint.bin").unlink()
    before = contents(run)
    with pytest.raises(EdgeflError, match=r"model\.onnx.*no checkpoint\.bin.*model\.weights"):
        toy.run(out=run)
    assert contents(run) == before


def test_a_changed_job_is_refused_without_job_json_too(toy):
    run = toy.run()
    (run / "job.json").unlink()
    with pytest.raises(EdgeflError, match=r"learning_rate was 0\.1 and is now 0\.5"):
        toy.run("training.learning_rate=0.5", "rounds=5", out=run)


def test_a_released_run_without_job_json_is_refused(tmp_path):
    with zipfile.ZipFile(ARCHIVE) as archive:
        archive.extractall(tmp_path)
    (tmp_path / "fedprox/job.json").unlink()
    with pytest.raises(EdgeflError, match=r"job\.json is missing"):
        edgefl.simulate(tmp_path / "fedprox.toml", out=tmp_path / "fedprox", workers=1)


@pytest.mark.parametrize("tail", [b"", b"\0" * 5000, b"\n"])
def test_a_log_cut_mid_line_is_mended_and_said_to_be(toy, tail, caplog):
    run = toy.run()
    for name in ("metrics.jsonl", "devices.jsonl"):
        (run / name).write_bytes((run / name).read_bytes()[:-20] + tail)
    toy.run("rounds=5", out=run)
    assert [line["round"] for line in metrics(run)] == [1, 2, 4, 5]
    assert len(metrics(run, "devices.jsonl")) == 14
    assert "lost its lines after round 2" in caplog.text


def test_a_model_that_gives_no_numbers_never_replaces_a_good_one(toy):
    (toy.folder / "spoil.py").write_text(
        "from edgefl.strategies import Strategy\n"
        "class Spoil(Strategy):\n"
        "    def step(self, state, fleet):\n"
        "        return state.with_weights(state.weights * (1 if fleet.round < 4 else float('nan')))\n"
    )
    name = f"strategy.name={toy.folder}/spoil.py:Spoil"
    good = (toy.run(name, out=toy.folder / "run") / "model.onnx").read_bytes()
    with pytest.raises(EdgeflError, match="NaN or infinity, so it was not saved"):
        toy.run(name, "rounds=4", out=toy.folder / "run")
    assert (toy.folder / "run/model.onnx").read_bytes() == good


@pytest.mark.parametrize("name", ["DispatchState", "Model", "Snapshot"])
def test_a_strategys_state_may_be_named_like_ours(toy, name):
    (toy.folder / "own.py").write_text(
        "from dataclasses import dataclass\n"
        "from edgefl.strategies import Outcome, Strategy\n"
        f"@dataclass\nclass {name}:\n    model: object\n    steps: int\n"
        "class Own(Strategy):\n"
        f"    def start(self, fleet): return {name}(fleet.new_model(), 0)\n"
        f"    def step(self, state, fleet): return {name}(state.model, state.steps + 1)\n"
        "    def outcome(self, state, fleet): return Outcome((state.model,), details={'steps': state.steps})\n"
    )
    strategy = f"strategy.name={toy.folder}/own.py:Own"
    run = toy.run(strategy, "rounds=5", out=toy.run(strategy))
    assert json.loads((run / "summary.json").read_text())["details"] == {"steps": 5}


@pytest.mark.reports
def test_logs_that_are_damaged_while_the_run_goes_on_cost_neither_later_lines_nor_the_result(toy, caplog):
    run = toy.folder / "run"

    def damage(line):
        if line["round"] == 2:
            (run / "metrics.jsonl").write_bytes((run / "metrics.jsonl").read_bytes()[:-20])
            (run / "devices.jsonl").write_bytes(b"oops\n" + (run / "devices.jsonl").read_bytes())

    assert edgefl.simulate(toy.job(), out=run, model=toy.model, workers=1, on_round=damage).rounds == 3
    assert [line["round"] for line in metrics(run)] == [1, 3]
    assert "devices.jsonl, line 1 is damaged" in caplog.text
