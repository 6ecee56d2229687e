"""BHerd against FedAvg, GraB-FedAvg and a random half of the steps, in the three cases of Luo et al., 2025."""

from benchmarks.studies.runner import Keys, Runner, percent, rates
from benchmarks.timing import print_table

JOB: Keys = {
    "rounds": 10,
    "model.source": "mlp",
    "data.source": "mnist",
    "data.validation": 0.1,
    "split.devices": 5,
    "training.batch_size": 100,
}
CASES: dict[str, Keys] = {
    "IID": {"split.kind": "iid"},
    "By label": {"split.kind": "shards", "split.shards_per_device": 1},
    "Half and half": {"split.kind": "mixed"},
}
METHODS: dict[str, Keys] = {
    "FedAvg": {"strategy.name": "fedavg"},
    "BHerd": {"strategy.name": "bherd", "strategy.selector": "herding"},
    "GraB-FedAvg": {"strategy.name": "bherd", "strategy.selector": "grab"},
    "Random half": {"strategy.name": "bherd", "strategy.selector": "random"},
}


def report(runner: Runner) -> None:
    def cell(keys: Keys) -> str:
        runs = runner.tuned(keys, rates(0.01, 0.03, 0.1))
        return f"{percent(run.test for run in runs)} ({runs[0].keys['training.learning_rate']})"

    print_table(
        ["Test accuracy (learning rate)", *CASES],
        ([name, *(cell({**JOB, **case, **method}) for case in CASES.values())] for name, method in METHODS.items()),
    )
