"""The best recipe for 40 devices with two classes each, within 40 passes over the data and with no shared samples."""

from benchmarks.studies.runner import POOLED, Keys, Runner, megabytes, percent
from benchmarks.timing import print_table

JOB: Keys = {
    "model.source": "lenet",
    "data.source": "fashion-mnist",
    "split.kind": "classes",
    "split.devices": 40,
    "split.classes_per_device": 2,
    "training.batch_size": 64,
    "training.learning_rate": 0.01,
    "training.momentum": 0.9,
}
SEARCH: Keys = {"data.test": False, "data.validation": 0.1}
CLOSED_FORM: Keys = {"strategy.head": "closed-form"}
FEDCONCAT: Keys = {"strategy.name": "fedconcat", "strategy.clusters": 10, **CLOSED_FORM}
CANDIDATES: dict[str, Keys] = {
    "SCAFFOLD, 12 rounds": {"rounds": 12, "strategy.name": "scaffold", **CLOSED_FORM},
    "FedAvg, 12 rounds": {"rounds": 12, **CLOSED_FORM},
    "FedConcat, 10 clusters, 12 rounds": {"rounds": 12, **FEDCONCAT},
    "FedConcat, 10 clusters, 24 rounds at 0.03": {"rounds": 24, "training.learning_rate": 0.03, **FEDCONCAT},
}


def report(runner: Runner) -> None:
    tried = {name: runner.run({**JOB, **SEARCH, **keys}) for name, keys in CANDIDATES.items()}
    print_table(
        ["Candidate, with the closed-form head", "Validation accuracy"],
        ([name, percent([run.validation])] for name, run in tried.items()),
    )
    chosen = max(tried, key=lambda name: tried[name].validation)
    runs = runner.repeated({**JOB, **CANDIDATES[chosen]})
    untrained = runner.repeated({**JOB, **CLOSED_FORM, "rounds": 1, "training.learning_rate": 0})
    pooled = runner.repeated({**JOB, **POOLED, "rounds": 10})
    print_table(
        ["", "Test accuracy", "MB moved"],
        [
            [chosen, percent(run.test for run in runs), megabytes(runs)],
            [
                "The closed-form head on an untrained model",
                percent(run.test for run in untrained),
                megabytes(untrained),
            ],
            ["Pooled, 10 epochs", percent(run.test for run in pooled), ""],
        ],
    )
