"""Accuracy on takes 0 to 4 of every speaker."""

from pathlib import Path

from benchmarks.objectives.example import spread, unpacked
from benchmarks.timing import print_table


def main(data: Path, seeds: range) -> None:
    with unpacked(data / "fsdd-wav.tar.xz", "spoken-digits.toml") as example:
        accuracy = spread(100 * example.run(seed).metrics["accuracy"] for seed in seeds)
    print_table(["Spoken digits", "Accuracy, %"], [["Six speakers", accuracy]])
