"""Ten rounds with two classes a device: the label offset and clipping, under FedAvg and SCAFFOLD, beside `soap`."""

from benchmarks.studies.runner import Keys, Runner, megabytes, percent
from benchmarks.studies.soap import SKEWED
from benchmarks.timing import print_table
from edgefl import EdgeflError

JOB: Keys = {**SKEWED, "rounds": 10, "data.validation": 0.1}
SGD: Keys = {"training.batch_size": 64, "training.momentum": 0.9}
SCAFFOLD: Keys = {**SGD, "strategy.name": "scaffold"}
CLIP: Keys = {"training.clip_norm": 1}
RATES = (0.01, 0.05)
METHODS: dict[str, Keys] = {
    "FedAvg": SGD,
    "FedAvg, clipped, label offset": {**SGD, **CLIP, "training.label_offset": 1},
    "SCAFFOLD": SCAFFOLD,
    "SCAFFOLD, clipped": {**SCAFFOLD, **CLIP},
}


def report(runner: Runner) -> None:
    def cell(keys: Keys) -> str:
        try:
            runs = runner.repeated({**JOB, **keys})
        except EdgeflError:
            return "diverges"
        return f"{percent(run.test for run in runs)} ({megabytes(runs)} MB)"

    print_table(
        ["Test accuracy", *(f"Rate {rate}" for rate in RATES)],
        ([name, *(cell({**keys, "training.learning_rate": rate}) for rate in RATES)] for name, keys in METHODS.items()),
    )
    print("soap, with its defaults:", cell({"strategy.name": "soap"}))
