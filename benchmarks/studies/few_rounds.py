"""Ten rounds with two classes a device: the label offset and clipping, under FedAvg and SCAFFOLD, beside `soap`."""

from benchmarks.studies.runner import Keys, Runner, equal_searches, megabytes, percent, rates
from benchmarks.studies.soap import SKEWED
from benchmarks.timing import print_table
from edgefl import EdgeflError

JOB: Keys = {**SKEWED, "rounds": 10, "data.validation": 0.1}
SGD: Keys = {"training.batch_size": 64, "training.momentum": 0.9}
SCAFFOLD: Keys = {**SGD, "strategy.name": "scaffold"}
CLIP, OFFSET = {"training.clip_norm": 1}, {"training.label_offset": 1}
RATES = rates(0.01, 0.05)
METHODS: dict[str, tuple[Keys, list[Keys]]] = {
    "soap": ({"strategy.name": "soap"}, [{"strategy.learning_rate": rate} for rate in (0.02, 0.04)]),
    "FedAvg": (SGD, RATES),
    "SCAFFOLD": (SCAFFOLD, RATES),
    "SCAFFOLD, clipped": ({**SCAFFOLD, **CLIP}, RATES),
    "FedAvg, clipped": ({**SGD, **CLIP}, RATES),
    "FedAvg, label offset": ({**SGD, **OFFSET}, RATES),
    "FedAvg, clipped, label offset": ({**SGD, **CLIP, **OFFSET}, RATES),
}


def report(runner: Runner) -> None:
    def row(name: str) -> list[str]:
        keys, choices = METHODS[name]
        try:
            runs = runner.tuned({**JOB, **keys}, choices)
        except EdgeflError:
            return [name, "", "diverges", "", ""]
        rate = str(runs[0].keys[next(iter(choices[0]))])
        return [name, rate, percent(run.test for run in runs), megabytes(runs), f"{runs[0].weights:,}"]

    equal_searches(choices for _, choices in METHODS.values())
    print_table(["Method", "Rate", "Test accuracy", "MB moved", "Weights"], map(row, METHODS))
