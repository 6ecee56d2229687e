"""BHerd against FedAvg, GraB-FedAvg and a random half at equal rates, in the three cases of Luo et al., 2025."""

from benchmarks.studies.runner import Keys, Runner, percent
from benchmarks.timing import print_table
from edgefl import EdgeflError

JOB: Keys = {
    "rounds": 10,
    "model.source": "mlp",
    "data.source": "mnist",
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
RATES = (0.01, 0.1)


def report(runner: Runner) -> None:
    def cell(keys: Keys) -> str:
        try:
            return percent(run.test for run in runner.repeated(keys))
        except EdgeflError:
            return "diverges"

    def row(rate: float, name: str) -> list[str]:
        keys = {**JOB, **METHODS[name], "training.learning_rate": rate}
        return [str(rate), name, *(cell({**keys, **case}) for case in CASES.values())]

    print_table(["Rate", "Test accuracy", *CASES], (row(rate, name) for rate in RATES for name in METHODS))
