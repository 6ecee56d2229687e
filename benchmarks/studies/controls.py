"""What to hold `soap` against on its split: pooled data, FedConcat, and no training at all."""

from benchmarks.studies.runner import POOLED, Keys, Runner, megabytes, percent
from benchmarks.studies.soap import SKEWED
from benchmarks.timing import print_table

SGD: Keys = {"training.batch_size": 64, "training.learning_rate": 0.01, "training.momentum": 0.9}
CLOSED_FORM: Keys = {"strategy.head": "closed-form"}
UNTRAINED: Keys = {**CLOSED_FORM, "rounds": 1, "training.learning_rate": 0, "fleet.fraction": 0.01}
FEDCONCAT: Keys = {"strategy.name": "fedconcat", "strategy.clusters": 10, "training.learning_rate": 0.03}
ROWS: dict[str, Keys] = {
    "An untrained lenet, closed-form head": UNTRAINED,
    "Ten untrained lenets, closed-form head": {**UNTRAINED, "model.source": "./side_by_side.py:ten_lenets"},
    "Pooled, 10 epochs of SGD": {**POOLED, "rounds": 10},
    "FedConcat, 10 clusters, 24 rounds, closed-form head": {**FEDCONCAT, **CLOSED_FORM, "rounds": 24},
}


def report(runner: Runner) -> None:
    def row(name: str) -> list[str]:
        runs = runner.repeated({**SKEWED, **SGD, **ROWS[name]})
        moved = "" if name.startswith("Pooled") else megabytes(runs)
        return [name, percent(run.test for run in runs), moved, f"{runs[0].weights:,}"]

    print_table(["Control", "Test accuracy", "MB moved", "Weights"], map(row, ROWS))
