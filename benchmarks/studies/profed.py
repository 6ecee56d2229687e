"""ProFed's benchmark (arXiv 2503.20618): 50 devices in 5 regions, with the methods that it compares."""

from benchmarks.studies.runner import Keys, Runner, percent
from benchmarks.timing import print_table

SKEWS = ("iid", "dirichlet", "hard")
JOB: Keys = {
    "rounds": 15,
    "model.source": "mlp",
    "data.validation": 0.2,
    "split.kind": "regions",
    "split.devices": 50,
    "split.regions": 5,
}
ADAM: Keys = {"training.optimizer": "adam", "training.learning_rate": 1e-3, "training.weight_decay": 1e-4}
METHODS: dict[str, Keys] = {
    "soap": {"strategy.name": "soap"},
    "FedAvg": ADAM,
    "FedProx": {**ADAM, "strategy.name": "fedprox", "strategy.mu": 0.1},
    "SCAFFOLD": {"strategy.name": "scaffold", "training.learning_rate": 0.1, "training.weight_decay": 1e-4},
    "IFCA": {**ADAM, "strategy.name": "ifca", "strategy.clusters": 5},
}


def report(runner: Runner) -> None:
    found = {
        (source, method): [runner.repeated({**JOB, **keys, "data.source": source, "split.skew": s}) for s in SKEWS]
        for source in ("mnist", "fashion-mnist")
        for method, keys in METHODS.items()
    }
    print("Global accuracy, on the test set\n")
    print_table(
        ["Data", "Method", "IID", "Dirichlet", "Hard"],
        (
            [*names, *(percent(run.test for run in runs) for runs in cells)]
            for names, cells in found.items()
            if "IFCA" not in names
        ),
    )
    print("Accuracy on each device's own validation part\n")
    print_table(
        ["Data", "Method", "IID", "Dirichlet", "Hard"],
        ([*names, *(percent(run.validation for run in runs) for runs in cells)] for names, cells in found.items()),
    )
