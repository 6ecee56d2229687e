import numpy as np
import pytest

from tests.support.brokers import Mosquitto


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    with Mosquitto(tmp_path_factory.mktemp("broker")) as running:
        yield running


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    """A folder of three classes: devices/a.npz and devices/b.npz, which are skewed, test.npz and shared.npz."""
    folder, random = tmp_path_factory.mktemp("data"), np.random.default_rng(0)
    (folder / "devices").mkdir()
    for name, counts in {
        "devices/a": [40, 15, 5],
        "devices/b": [5, 25, 50],
        "test": [30] * 3,
        "shared": [6] * 3,
    }.items():
        y = random.permutation(np.repeat(np.arange(3), counts))
        np.savez(folder / name, x=(2 * np.eye(3, 6)[y] + random.normal(size=(len(y), 6))).astype(np.float32), y=y)
    return folder
