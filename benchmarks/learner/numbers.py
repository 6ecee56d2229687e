"""RMSE of remaining life and of a forecast, by the protocols of benchmarks/objectives."""

from pathlib import Path

import numpy as np
import onnxruntime

from benchmarks.learner.jobs import simulated, unpacked
from benchmarks.objectives.example import spread
from benchmarks.timing import print_table

HEADER = ["engine", "cycle", "setting1", "setting2", "setting3", *(f"s{number}" for number in range(1, 22))]
VARYING = [f"s{number}" for number in (2, 3, 4, 7, 8, 9, 11, 12, 13, 14, 15, 17, 20, 21)]


def _engines(folder: Path, features: list[str], per_device: int, seed: int) -> float:
    keys = {"objective.kind": "regression", "data.source": folder / "train_FD001.txt", "data.header": HEADER}
    keys |= {"data.group": "engine", "data.time": "cycle", "data.features": features, "data.window": 30}
    keys |= {"data.stride": 1, "data.time_left": True, "data.max_time_left": 125}
    rows, columns = np.loadtxt(folder / "test_FD001.txt", np.float32), [HEADER.index(name) for name in features]
    x = np.stack([rows[rows[:, 0] == engine][-30:, columns].T for engine in np.unique(rows[:, 0])])
    with simulated(keys | {"split.kind": "group", "split.groups_per_device": per_device}, seed) as result:
        (left,) = onnxruntime.InferenceSession(result.folder / "model.onnx").run(None, {"x": x})
    return float(np.sqrt(np.mean((left[:, 0] - np.loadtxt(folder / "RUL_FD001.txt")) ** 2)))


def cmapss(data: Path, seeds: range) -> None:
    ways = {
        "14 sensors that vary, ten engines a device": (VARYING, 10),
        "All 24 columns": (HEADER[2:], 10),
        "14 sensors, one engine a device": (VARYING, 1),
    }
    with unpacked(data / "cmapss-fd001.tar.xz") as folder:
        rows = (
            [way, spread((_engines(folder / "cmapss", *how, seed) for seed in seeds), 2)] for way, how in ways.items()
        )
        print_table(["C-MAPSS FD001", "RMSE"], rows)


def beijing(data: Path, seeds: range) -> None:
    with unpacked(data / "beijing-last-year.tar.xz") as folder:
        keys = {"objective.kind": "forecast", "data.source": folder / "beijing", "split.kind": "files"}
        keys |= {"data.time": ["year", "month", "day", "hour"], "data.ignore": ["No", "wd", "station"]}
        keys |= {"data.missing": "fill", "data.target": "PM2.5", "data.window": 24, "data.stride": 1}
        runs = []
        for seed in seeds:
            with simulated(keys | {"data.horizon": 6, "data.test_from": 0.8}, seed) as result:
                runs.append(result.metrics)
    rows = [["Twelve stations", spread((run["rmse"] for run in runs), 2)]]
    print_table(["Beijing", "RMSE"], [*rows, ["Repeating the last value", spread([runs[0]["trivial_rmse"]], 2)]])
