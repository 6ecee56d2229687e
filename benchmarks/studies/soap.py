"""`soap` with its defaults, on Fashion-MNIST over 40 devices with two classes each."""

from benchmarks.studies.runner import Keys, Runner, megabytes, percent
from benchmarks.timing import print_table

SKEWED: Keys = {
    "model.source": "lenet",
    "data.source": "fashion-mnist",
    "split.kind": "classes",
    "split.devices": 40,
    "split.classes_per_device": 2,
}
SOAP: Keys = {"strategy.name": "soap", "rounds": 100}
ROWS: dict[str, Keys] = {
    "100 rounds": {},
    "100 rounds, without skew": {"split.kind": "iid"},
    "50 rounds": {"rounds": 50},
    "50 rounds, int4 both ways": {"rounds": 50, "fleet.codec": "int4", "fleet.codec_down": "int4"},
    "25 rounds": {"rounds": 25},
    "100 rounds, compact both ways": {"fleet.codec": "compact", "fleet.codec_down": "compact"},
}


def report(runner: Runner) -> None:
    def row(name: str) -> list[str]:
        runs = runner.repeated({**SKEWED, **SOAP, **ROWS[name]})
        return [name, percent(run.test for run in runs), megabytes(runs), f"{runs[0].weights:,}"]

    print_table(["soap", "Test accuracy", "MB moved", "Weights"], map(row, ROWS))
