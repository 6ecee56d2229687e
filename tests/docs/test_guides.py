"""The guides' commands, as written. Blocks with sudo need a board or a system service."""

import csv
import json
import re
from pathlib import Path

import edgefl
from tests.support.brokers import free_ports
from tests.support.fleets import metrics
from tests.support.programs import require
from tests.support.shell import run_script

ROOT = Path(__file__).parents[2]


def blocks(guide, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / f"docs/guides/{guide}.md").read_text(), re.S)


def follow(guide, folder, programs=()):
    return printed_by("".join(block for block in blocks(guide, "sh") if "sudo" not in block), folder, programs)


def printed_by(script, folder, programs=()):
    script = re.sub(r"\b[18]883\b", str(*free_ports(1)), script).replace("cp -r", "cp -rL")
    (folder / "examples").symlink_to(ROOT / "examples")
    return run_script(script, folder, programs)


def summary(run):
    return json.loads((run / "summary.json").read_text())


def test_readme(tmp_path):
    script = (ROOT / "README.md").read_text().partition("## Use it")[2].split("```")[1].removeprefix("sh")
    assert all(line.isdigit() for line in printed_by(script, tmp_path).splitlines()[-3:])
    assert summary(tmp_path / "trial")["accuracy"] > 0.9
    assert [line["devices"] for line in metrics(tmp_path / "run")] == [1] * 20


def test_classify(tmp_path):
    assert blocks("classify", "toml") == [(ROOT / "examples/tutorial/job.toml").read_text()]
    printed = follow("classify", tmp_path)
    assert [line.split()[1] for line in printed.splitlines()[-2:]] == ["running", "loose"]
    assert sum(int(line.split()[0]) for line in printed.splitlines()[-2:]) == 2 * ((2000 - 64) // 32 + 1)
    assert "loose" not in (tmp_path / "pumps/logs/pump-1.csv").read_text()
    last = metrics(tmp_path / "pumps/run")[-1]
    assert last["accuracy"] > 0.95
    assert last["devices"] == 3


def test_predict_a_number(tmp_path):
    printed = follow("predict-a-number", tmp_path)
    for run in ("power/run", "heat/run"):
        found = summary(tmp_path / run)["metrics"]
        assert found["rmse"] < found["trivial_rmse"] / 2
    log = (tmp_path / "power/logs/pump-1.csv").read_text().splitlines()
    rows = list(csv.DictReader((tmp_path / "power/predicted.csv").read_text().splitlines()))
    misses = [abs(float(row["prediction"]) - float(log[int(row["row"]) - 1].split(",")[-1])) for row in rows]
    assert len(misses) == len(log) - 1
    assert sum(misses) / len(misses) < 0.3
    assert len([float(cell) for cell in printed.splitlines()[-1].split(",")]) == 6


def test_study_skew(tmp_path):
    assert "Label skew is strong" in follow("study-skew", tmp_path)
    soap, fedavg = (summary(tmp_path / f"study/compared/{name}/run-1")["accuracy"] for name in ("soap", "fedavg"))
    assert soap > fedavg + 0.05


def test_deploy(tmp_path):
    printed = follow("deploy", tmp_path, [require("mosquitto")])
    assert "It fits in 256" in printed
    assert "my-job: finished, round 20 of 20, 4 devices" in printed
    models = {path.read_bytes() for path in tmp_path.glob("fleet/state/*/model.onnx")}
    assert models == {(tmp_path / "fleet/run/model.onnx").read_bytes()}


def test_a_simulation_does_not_wait_for_the_devices_that_serve_would(tmp_path):
    settings = ["split.devices=2", "fleet.min_devices=4", "rounds=1"]
    edgefl.simulate(edgefl.init(tmp_path), out=tmp_path / "run", overrides=settings, workers=1, report=False)
    assert metrics(tmp_path / "run")[0]["devices"] == 2
