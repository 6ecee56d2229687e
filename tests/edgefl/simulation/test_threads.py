"""The default learner's simulated devices, which run on threads."""

import numpy as np
import safetensors.numpy
from sklearn.datasets import load_digits

import edgefl


def test_any_number_of_threads_gives_one_model_and_starts_no_process(tmp_path, monkeypatch):
    monkeypatch.delattr("edgefl.simulation.simulate.local_pool")
    x, y = load_digits(return_X_y=True)
    files = []
    for workers in (1, 3):
        run = edgefl.simulate(data=(np.float32(x), y), out=tmp_path / str(workers), workers=workers).folder
        files.append((run / "weights.safetensors").read_bytes())
    one, three = map(safetensors.numpy.load, files)
    assert one["head.weight"].any()
    np.testing.assert_equal(one, three)
