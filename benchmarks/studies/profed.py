"""ProFed's benchmark (arXiv 2503.20618): 50 devices in 5 regions, with the methods that it compares."""

from benchmarks.studies.runner import Keys, Runner, equal_searches, percent, rates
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
ADAM: Keys = {"training.optimizer": "adam", "training.weight_decay": 1e-4}
SOAP: list[Keys] = [{"strategy.learning_rate": rate} for rate in (0.02, 0.04)]
METHODS: dict[str, tuple[Keys, list[Keys]]] = {
    "soap": ({"strategy.name": "soap"}, SOAP),
    "FedAvg": (ADAM, rates(1e-3, 3e-3)),
    "FedProx": ({**ADAM, "strategy.name": "fedprox", "strategy.mu": 0.1}, rates(1e-3, 3e-3)),
    "SCAFFOLD": ({"strategy.name": "scaffold", "training.weight_decay": 1e-4}, rates(0.1, 0.02)),
    "IFCA": ({**ADAM, "strategy.name": "ifca", "strategy.clusters": 5}, rates(1e-3, 3e-3)),
}


def report(runner: Runner) -> None:
    """Each method's rate is chosen on MNIST under the hard skew, and kept for the rest."""
    equal_searches(choices for _, choices in METHODS.values())
    search = {**JOB, "data.source": "mnist", "split.skew": "hard"}
    chosen = {method: runner.best({**search, **keys}, choices) for method, (keys, choices) in METHODS.items()}
    print_table(
        ["Method", "Rate"], ([method, str(chosen[method][next(iter(METHODS[method][1][0]))])] for method in METHODS)
    )
    found = {
        (source, method): [runner.repeated({**keys, "data.source": source, "split.skew": skew}) for skew in SKEWS]
        for source in ("mnist", "fashion-mnist")
        for method, keys in chosen.items()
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
