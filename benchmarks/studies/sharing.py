"""Data sharing on CIFAR-10 with ten one-class devices (Zhao et al., 2018)."""

from benchmarks.studies.runner import Keys, Run, Runner, megabytes, percent, rates
from benchmarks.timing import print_table

JOB: Keys = {
    "rounds": 40,
    "model.source": "lenet",
    "data.source": "cifar10",
    "data.validation": 0.05,
    "data.crop": 2,
    "data.flip": True,
    "split.kind": "classes",
    "split.devices": 10,
    "split.classes_per_device": 1,
    "training.batch_size": 64,
    "training.learning_rate": 0.01,
    "training.momentum": 0.9,
}
SHARING: Keys = {
    "strategy.name": "sharing",
    "strategy.shared_fraction": 0.1,
    "strategy.device_share": 0.5,
    "strategy.warm_up_epochs": 20,
}


def report(runner: Runner) -> None:
    sharing = runner.repeated({**JOB, **SHARING})
    fedavg = runner.tuned(JOB, [{}, *({**rate, "training.momentum": 0.0} for rate in rates(0.01, 0.03))])
    longer = runner.repeated({**JOB, **SHARING, "rounds": 1, "fleet.fraction": 0.1, "strategy.warm_up_epochs": 60})
    print_table(
        ["Method", "Test accuracy", "MB moved"],
        [
            ["FedAvg", percent(run.test for run in fedavg), megabytes(fedavg)],
            ["The warm-up model alone", _warm_up(sharing), "0"],
            ["The same, trained three times as long", _warm_up(longer), "0"],
            ["Sharing 5%", percent(run.test for run in sharing), megabytes(sharing)],
        ],
    )


def _warm_up(runs: list[Run]) -> str:
    return percent(run.summary["details"]["warm_up_accuracy"] for run in runs)
