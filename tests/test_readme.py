"""The README's commands, on the job that `edgefl init` writes."""

import json
import re
import shlex
from pathlib import Path

from typer.testing import CliRunner

import edgefl
from edgefl.cli import app
from tests.support.fleets import metrics

USE = (Path(__file__).parents[1] / "README.md").read_text().partition("## Use it")[2].split("```")[1]


def test_the_commands_that_need_no_fleet_run_as_written(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    commands = [shlex.split(line, comments=True) for line in re.findall(r"^edgefl (.*)$", USE, re.MULTILINE)]
    shorter = {"compare": ["--seeds=1", "--set=rounds=2", "--workers=1"], "profile": ["--no-sweep"]}
    said = {}
    for name, *arguments in commands:
        if name not in ("serve", "join", "predict"):
            result = CliRunner().invoke(app, [name, *arguments, *shorter.get(name, [])])
            assert result.exit_code == 0, result.exception
            said[name] = result.stdout
    assert json.loads(Path("trial/summary.json").read_text())["accuracy"] > 0.9
    assert "What to try" in said["skew"]
    assert re.search(r"pooled.*\d+\.\d", said["compare"])
    assert "It fits in 256" in said["profile"]


def test_a_simulation_does_not_wait_for_the_devices_that_serve_would(tmp_path):
    settings = ["split.devices=2", "fleet.min_devices=4", "rounds=1"]
    edgefl.simulate(edgefl.init(tmp_path), out=tmp_path / "run", overrides=settings, workers=1, report=False)
    assert metrics(tmp_path / "run")[0]["devices"] == 2
