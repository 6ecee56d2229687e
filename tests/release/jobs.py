"""Jobs on the `data` fixture, as mappings that the release can read too."""

from unittest import mock

import numpy as np

import edgefl
from edgefl.simulation.simulate import simulate_partition
from tests.support.fleets import metrics


def job_on(data, name, **tables):
    return {
        "name": name,
        "rounds": 3,
        "model": {"source": "mlp", "args": {"hidden": [8]}},
        "data": {"test": str(data / "test.npz")},
        "training": {"batch_size": 8, "learning_rate": 0.05},
    } | (tables | {"fleet": {"min_devices": 2, "min_updates": 2} | tables.get("fleet", {})})


def files_in(data):
    return {path.stem: path for path in sorted(data.glob("devices/*.npz"))}


def assert_as_simulated(run, job, data, scratch):
    """The run went as today's simulation of the job on the same files goes."""
    overrides = [f"data.source={data / 'devices'}", "split.kind=files"]
    # With one side from the release, its rule says which samples are held out.
    with mock.patch.dict(simulate_partition.__kwdefaults__, hold_out="position"):
        simulated = edgefl.simulate(job, out=scratch / "simulated", overrides=overrides, workers=1, report=False).folder
    lines, expected = metrics(run), metrics(simulated)
    assert [line["devices"] for line in lines] == [2] * len(expected)
    np.testing.assert_allclose([line["loss"] for line in lines], [line["loss"] for line in expected], rtol=1e-3)
    assert lines[-1]["accuracy"] == expected[-1]["accuracy"]
    return simulated
