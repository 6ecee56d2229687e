"""`soap` with its defaults, on CIFAR-10 over 40 devices with two classes each."""

from benchmarks.studies.runner import Keys, Runner, megabytes, percent
from benchmarks.studies.soap import SKEWED, SOAP
from benchmarks.timing import print_table

JOB: Keys = {**SKEWED, **SOAP, "rounds": 150, "data.source": "cifar10", "data.crop": 2, "data.flip": True}


def report(runner: Runner) -> None:
    runs = runner.repeated({**JOB, "fleet.codec_down": "int8"})
    print_table(
        ["Method", "Test accuracy", "MB moved", "Weights"],
        [["soap", percent(run.test for run in runs), megabytes(runs), f"{runs[0].weights:,}"]],
    )
