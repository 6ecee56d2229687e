"""RMSE of the next six hours of PM2.5, on the last fifth of each station's year."""

from pathlib import Path

from benchmarks.objectives.example import spread, unpacked
from benchmarks.timing import print_table


def main(data: Path, seeds: range) -> None:
    with unpacked(data / "beijing-last-year.tar.xz", "air-quality.toml") as example:
        runs = [example.run(seed).metrics for seed in seeds]
    gains = (100 * (1 - run["rmse"] / run["trivial_rmse"]) for run in runs)
    rows = [
        ["Twelve stations", spread(run["rmse"] for run in runs), spread(gains)],
        ["Repeating the last value", spread([runs[0]["trivial_rmse"]]), ""],
    ]
    print_table(["Beijing", "RMSE", "Gain, %"], rows)
