import pytest
from typer.testing import CliRunner

from edgefl.cli import app
from edgefl_broker.errors import EdgeflError
from tests.support.runs import fleet_record, round_record, status_record, write_run


def output_of(*words):
    result = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def test_split_and_skew_take_a_job_with_overrides(tmp_path):
    job = tmp_path / "job.toml"
    job.write_text('data.source = "digits"\nsplit = { kind = "classes", classes_per_device = 5 }')
    output_of("split", job, "--out", tmp_path / "parts", "--set", "split.devices=2")
    assert {path.name for path in (tmp_path / "parts").iterdir()} == {"device-0.npz", "device-1.npz", "test.npz"}
    assert "EMD 1.00 on average" in output_of("skew", job, "--set", "split.devices=2")


def test_skew_status_and_report_take_a_run(tmp_path):
    fleet = fleet_record(["a", "b"])
    fleet["devices"]["a"]["label_counts"], fleet["devices"]["b"]["label_counts"] = [9, 0, 0], [0, 0, 9]
    write_run(tmp_path, fleet=fleet, metrics=[round_record(1)], status=status_record())
    assert "EMD 1.00 on average" in output_of("skew", tmp_path)
    assert output_of("status", tmp_path).startswith("pumps: running, round 3 of 20")
    assert output_of("report", tmp_path) == f"{tmp_path / 'report.html'}\n"
    with pytest.raises(EdgeflError, match="--set changes a job"):
        output_of("skew", tmp_path, "--set", "split.devices=2")
