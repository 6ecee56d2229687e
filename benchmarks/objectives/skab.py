"""F1 and false alarms over all rows after each run's first 400, by the model that its own device ends with.

Every labelled row is a test row, so the settings are cross-fitted: each half of the runs is scored with the model and
margin that did best on the other half.
"""

import csv
from collections import Counter
from pathlib import Path

import numpy as np
import onnxruntime
from numpy.typing import NDArray

from benchmarks.objectives.example import Example, spread, unpacked
from benchmarks.timing import print_table
from edgefl.job import load_job

MODELS = [(f"data.window={window}", f"model.args.code={code}") for window in (30, 60) for code in (3, 16)]
MARGINS = (1, 1.1, 1.25, 1.5, 1.75, 2, 2.5, 3, 3.5, 4, 5, 6, 8)
MOST_FALSE_ALARMS = 0.2
WAYS = {
    "Together": (),
    "Each device alone": ("strategy.name=alone", "training.optimizer=adam", "training.learning_rate=0.003"),
}
PUBLISHED = [["Conv-AE (published)", "0.78", "14", ""], ["Always raising the alarm", "0.70", "100", ""]]

Scored = list[
    tuple[NDArray[np.float32], NDArray[np.bool_]]
]  # for each run: its scores at a margin of 1, and its labels


def scored(example: Example, seed: int, *overrides: str) -> Scored:
    data, models = (
        load_job(example.job, overrides).data,
        example.run(seed, "objective.margin=1", *overrides).folder / "models",
    )
    runs = []
    for log in sorted(Path(data.source).glob(data.files)):
        session = onnxruntime.InferenceSession(models / f"{log.parent.name}-{log.stem}.onnx")
        with log.open() as file:
            rows = np.float32([row[1:10] for row in list(csv.reader(file, delimiter=";"))[1:]])
        x = np.lib.stride_tricks.sliding_window_view(rows[:, :8], data.window, axis=0)[
            data.train_rows - data.window + 1 :
        ]
        runs.append((session.run(None, {"x": np.ascontiguousarray(x)})[0][:, 0], rows[data.train_rows :, 8] > 0))
    return runs


def figures(runs: Scored) -> tuple[float, float]:
    """F1 and the false-alarm rate."""
    alarms, faults = np.concatenate([scores > 1 for scores, _ in runs]), np.concatenate([labels for _, labels in runs])
    return 2 * (alarms & faults).sum() / (alarms.sum() + faults.sum()), alarms[~faults].mean()


def merit(runs: Scored) -> float:
    f1, false = figures(runs)
    return f1 if false <= MOST_FALSE_ALARMS else -false


def row(example: Example, way: str, seeds: range) -> list[str]:
    results, chosen = [], Counter()
    for seed in seeds:
        tried, held_out = {}, []
        for model in MODELS:
            runs = scored(example, seed, *model, *WAYS[way])
            for margin in MARGINS:
                tried[f"{', '.join(model)}, margin={margin}"] = [(scores / margin, labels) for scores, labels in runs]
        for half in (0, 1):
            best = max(tried, key=lambda setting: merit(tried[setting][1 - half :: 2]))
            held_out += tried[best][half::2]
            chosen[best] += 1
        results.append(figures(held_out))
    f1, false = np.transpose(results)
    return [way, spread(f1, 3), spread(100 * false), "; ".join(f"{key} ({n}×)" for key, n in chosen.most_common())]


def main(data: Path, seeds: range) -> None:
    with unpacked(data / "skab.tar.xz", "pump-anomalies.toml") as example:
        print_table(
            ["SKAB", "F1", "False alarms, %", "Chosen"], [*(row(example, way, seeds) for way in WAYS), *PUBLISHED]
        )
