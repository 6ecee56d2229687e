"""Fleets upgrade a machine at a time, so each side of the release works with the other side of today."""

import pytest

import edgefl
from tests.release import parties
from tests.release.jobs import assert_as_simulated, files_in, job_on
from tests.support.fleets import in_thread
from tests.support.release import released_call

# Between them they use every kind of task, and every ability but augmentation.
TABLES = {
    "bherd": {"strategy": {"name": "bherd", "base": "scaffold"}, "fleet": {"codec": "int4", "codec_down": "int8"}},
    "fedproto": {"strategy": {"name": "fedproto"}, "training": {"optimizer": "adam"}},
    "fedconcat": {"strategy": {"name": "fedconcat", "clusters": 2, "head_rounds": 2}, "fleet": {"codec": "float32"}},
    "fedprox": {
        "strategy": {"name": "fedprox", "mu": 0.1, "head": "closed-form"},
        "training": {"momentum": 0.5},
        "fleet": {"share_histograms": True},
    },
}


@pytest.mark.parametrize("old", ["devices", "coordinator"])
def test_one_side_from_the_release_changes_no_result(old, data, broker, tmp_path):
    jobs, files = [job_on(data, f"{name}-{old}", **tables) for name, tables in TABLES.items()], files_in(data)
    serve, join = (
        (parties.serve_each, jobs, broker.url, tmp_path),
        (parties.join_each, jobs, broker.url, tmp_path, files),
    )
    released, today = (join, serve) if old == "devices" else (serve, join)
    with released_call(*released) as finish:
        running = in_thread(*today)
        finish()
        running.result(60)

    for job in jobs:
        folder = tmp_path / job["name"]
        simulated = assert_as_simulated(folder / "run", job, data, folder)
        model = simulated / "models/a.onnx" if job["strategy"]["name"] == "fedproto" else simulated
        assert edgefl.predict(folder / "a", data / "test.npz") == edgefl.predict(model, data / "test.npz")
