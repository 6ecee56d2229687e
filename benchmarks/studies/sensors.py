"""Real sensor data, one device for each person. har.npz and fsdd.npz are read from the folder in EDGEFL_DATA."""

import os
from pathlib import Path

from benchmarks.studies.runner import POOLED, Keys, Runner, percent
from benchmarks.timing import print_table

JOB: Keys = {"rounds": 20, "split.kind": "group", "data.validation": 0.2, "training.batch_size": 32}
DATA: dict[str, Keys] = {
    "har.npz": {"model.source": "cnn1d", "data.window": 128, "data.stride": 64},  # validation is cut by time
    "fsdd.npz": {"model.source": "cnn1d", "model.args.widths": [32, 32, 48]},
}
METHODS: dict[str, Keys] = {
    "Alone": {"strategy.name": "alone"},
    "FedAvg": {},
    "FedAvg, closed-form head": {"strategy.head": "closed-form"},
    "Pooled": POOLED,
}
CHOICES: list[Keys] = [{"training.learning_rate": rate, "training.momentum": 0.9} for rate in (0.01, 0.05)]


def report(runner: Runner) -> None:
    rows = []
    for file, model in DATA.items():
        job = {**JOB, **model, "data.source": str(Path(os.environ["EDGEFL_DATA"], file))}
        for method, keys in METHODS.items():
            runs = runner.tuned({**job, **keys}, CHOICES)
            test = "" if method == "Alone" else percent(run.test for run in runs)
            own = [percent(run.validation for run in runs), percent(run.worst for run in runs)]
            rows.append([file, method, test, *(["", ""] if method == "Pooled" else own)])
    print_table(["Data", "Method", "Global: test set", "On own validation parts", "Worst device"], rows)
