"""FedConcat against FedAvg at no more bytes, on 40 devices with two classes each (Diao et al., 2024)."""

from benchmarks.studies.runner import Keys, Runner, megabytes, percent, rates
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


def report(runner: Runner) -> None:
    fedavg, fedconcat = (
        runner.best({**JOB, **FEDAVG}, rates(0.03, 0.01)),
        runner.best({**JOB, **FEDCONCAT}, [{}, FASTER]),
    )
    found = {
        (source, method): runner.repeated({**keys, "data.source": source})
        for source in ("fashion-mnist", "cifar10")
        for method, keys in (("FedAvg", fedavg), ("FedConcat", fedconcat))
    }
    print_table(
        ["Data", "Method", "Test accuracy", "MB moved"],
        ([*names, percent(run.test for run in runs), megabytes(runs)] for names, runs in found.items()),
    )
