"""RMSE of the cycles left, on each test engine's last window, against RUL_FD001.txt as it is (not capped)."""

from pathlib import Path

import numpy as np
import onnxruntime

from benchmarks.objectives.example import POOLED, Example, spread, unpacked
from benchmarks.timing import print_table
from edgefl.job import load_job

POOLED_RATES = 0.001, 0.003, 0.01  # the best on its validation part is used


def rmse(example: Example, seed: int, *overrides: str) -> float:
    data, folder = load_job(example.job).data, example.job.parent / "cmapss"
    rows, columns = (
        np.loadtxt(folder / "test_FD001.txt", np.float32),
        [data.header.index(name) for name in data.features],
    )
    x = np.stack([rows[rows[:, 0] == engine][-data.window :, columns].T for engine in np.unique(rows[:, 0])])
    (left,) = onnxruntime.InferenceSession(example.run(seed, *overrides).folder / "model.onnx").run(None, {"x": x})
    return float(np.sqrt(np.mean((left[:, 0] - np.loadtxt(folder / "RUL_FD001.txt")) ** 2)))


def main(data: Path, seeds: range) -> None:
    with unpacked(data / "cmapss-fd001.tar.xz", "remaining-life.toml") as example:
        searched = ((*POOLED, f"training.learning_rate={rate}") for rate in POOLED_RATES)
        ways = {"Ten devices": (), "Pooled": min(searched, key=lambda keys: example.run(0, *keys).metrics["rmse"])}
        rows = ([way, spread(rmse(example, seed, *keys) for seed in seeds)] for way, keys in ways.items())
        print_table(["C-MAPSS FD001", "RMSE"], rows)
