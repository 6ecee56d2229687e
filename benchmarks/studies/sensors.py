"""Real sensor data, one device for each person. har.npz and fsdd.npz are read from the folder in EDGEFL_DATA."""

from benchmarks.studies.runner import POOLED, Keys, Runner, data_file, equal_searches, percent
from benchmarks.timing import print_table

JOB: Keys = {"rounds": 20, "split.kind": "group", "data.validation": 0.2}
DATA: dict[str, Keys] = {
    "har.npz": {"model.source": "cnn1d", "data.window": 128, "data.stride": 64},  # validation is cut by time
    "fsdd.npz": {"model.source": "cnn1d", "model.args.widths": [32, 32, 48]},
}
SGD: list[Keys] = [{"training.learning_rate": rate, "training.momentum": 0.9} for rate in (0.01, 0.05)]
SOAP: list[Keys] = [{"strategy.learning_rate": rate} for rate in (0.02, 0.01)]
METHODS: dict[str, tuple[Keys, list[Keys]]] = {
    "soap, 100 rounds": ({"strategy.name": "soap", "rounds": 100}, SOAP),
    "soap": ({"strategy.name": "soap"}, SOAP),
    "FedAvg": ({}, SGD),
    "FedAvg, closed-form head": ({"strategy.head": "closed-form"}, SGD),
    "Alone": ({"strategy.name": "alone"}, SGD),
    "Pooled": (POOLED, SGD),
}


def report(runner: Runner) -> None:
    def row(file: str, method: str) -> list[str]:
        keys, choices = METHODS[method]
        runs = runner.tuned({**JOB, **DATA[file], "data.source": data_file(file), **keys}, choices)
        test, size = ("", "") if method == "Alone" else (percent(run.test for run in runs), f"{runs[0].weights:,}")
        own = [percent(run.validation for run in runs), percent(run.worst for run in runs)]
        return [file, method, test, *(["", ""] if method == "Pooled" else own), size]

    equal_searches(choices for _, choices in METHODS.values())
    print_table(
        ["Data", "Method", "Global: test set", "On own validation parts", "Worst device", "Weights"],
        (row(file, method) for file in DATA for method in METHODS),
    )
