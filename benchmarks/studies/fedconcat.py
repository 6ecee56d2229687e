"""FedConcat against FedAvg at no more bytes, on 40 devices with two classes each (Diao et al., 2024)."""

from benchmarks.studies.runner import Keys, Runner, equal_searches, megabytes, percent, rates
from benchmarks.timing import print_table

JOB: Keys = {
    "model.source": "lenet",
    "data.source": "fashion-mnist",
    "data.validation": 0.05,
    "split.kind": "classes",
    "split.devices": 40,
    "split.classes_per_device": 2,
    "training.batch_size": 64,
    "training.learning_rate": 0.01,
    "training.momentum": 0.9,
    "training.weight_decay": 1e-5,
    "fleet.codec": "float32",
}
FEDAVG: Keys = {"rounds": 20}
FEDCONCAT: Keys = {"rounds": 9, "strategy.name": "fedconcat", "strategy.clusters": 5, "strategy.head_rounds": 50}
FASTER: Keys = {"training.learning_rate": 0.03, "strategy.head_learning_rate": 0.01, "strategy.head_start": "random"}
SETTINGS: dict[str, Keys] = {
    "Fashion-MNIST": {},
    "Fashion-MNIST, 3 epochs a round": {"training.epochs": 3},
    "CIFAR-10": {"data.source": "cifar10"},
}


def report(runner: Runner) -> None:
    methods = {"FedAvg": (FEDAVG, rates(0.01, 0.03)), "FedConcat": (FEDCONCAT, [{}, FASTER])}
    equal_searches(choices for _, choices in methods.values())
    rows = []
    for data, setting in SETTINGS.items():
        for method, (keys, choices) in methods.items():
            runs = runner.tuned({**JOB, **keys, **setting}, choices)
            rate = str(runs[0].keys["training.learning_rate"])
            figures = percent(run.test for run in runs), megabytes(runs), f"{runs[0].weights:,}"
            rows.append([data, method, rate, *figures])
    print_table(["Data", "Method", "Rate", "Test accuracy", "MB moved", "Weights"], rows)
