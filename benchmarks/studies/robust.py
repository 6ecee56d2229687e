"""Each aggregation rule, with 2 of 10 devices sending reversed, 100-fold updates."""

from benchmarks.studies.runner import Keys, Runner, percent
from benchmarks.timing import print_table
from edgefl import EdgeflError

JOB: Keys = {
    "rounds": 10,
    "model.source": "mlp",
    "data.source": "fashion-mnist",
    "split.devices": 10,
    "training.batch_size": 100,
    "training.learning_rate": 0.05,
}
SPLITS: dict[str, Keys] = {"IID": {"split.kind": "iid"}, "Dirichlet 0.5": {"split.kind": "dirichlet"}}
LIARS: Keys = {"strategy.name": "./liars.py:FedAvgWithLiars"}
FLEETS: dict[str, Keys] = {
    "clean, mean": {},
    "clean, trimmed-mean": {"strategy.aggregate": "trimmed-mean"},
    **{
        f"2 liars, {rule}": {**LIARS, "strategy.aggregate": rule} for rule in ("mean", "trimmed-mean", "median", "clip")
    },
}


def report(runner: Runner) -> None:
    def cell(keys: Keys) -> str:
        try:
            return percent(run.test for run in runner.repeated(keys))
        except EdgeflError:
            return "diverges"

    print_table(
        ["Test accuracy", *SPLITS],
        ([name, *(cell({**JOB, **split, **keys}) for split in SPLITS.values())] for name, keys in FLEETS.items()),
    )
