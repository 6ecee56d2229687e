"""Write har.npz as one CSV log per person: `python -m benchmarks.har_logs HAR_NPZ OUT`.

The file holds windows of the UCI HAPT recordings (Reyes-Ortiz et al., 2015), in time order and overlapping by half.
Logs go to OUT/train and OUT/test. Reading them with `window = 128` and `stride = 64` gives those windows again.
"""

import argparse
import csv
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

RATE = 50  # Hz
GAP = 5 * RATE  # the recording was cut between stretches; for how long, the windows do not say


def stretches(windows: NDArray[Any], labels: NDArray[Any]) -> Iterator[tuple[NDArray[Any], int]]:
    """The rows [n, channels] and the label of each run of overlapping windows."""
    half = windows.shape[2] // 2
    goes_on = (windows[1:, :, :half] == windows[:-1, :, half:]).all(axis=(1, 2)) & (labels[1:] == labels[:-1])
    for run in np.split(np.arange(len(windows)), np.flatnonzero(~goes_on) + 1):
        yield np.hstack([*windows[run, :, :half], windows[run[-1], :, half:]]).T, int(labels[run[0]])


def write_log(
    path: Path, windows: NDArray[Any], labels: NDArray[Any], channels: Sequence[str], classes: Sequence[str]
) -> int:
    """Returns the number of rows."""
    tick = count = 0
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["time", *channels, "label"])
        for rows, label in stretches(windows, labels):
            for step, row in enumerate(rows.tolist(), tick):
                writer.writerow([f"{step / RATE:.2f}", *(f"{value:.5g}" for value in row), classes[label]])
            tick += len(rows) + GAP
            count += len(rows)
    return count


def write_logs(har: Path, out: Path) -> dict[str, list[int]]:
    """Returns, for "train" and "test", the number of rows of each person."""
    rows: dict[str, list[int]] = {"train": [], "test": []}
    with np.load(har) as archive:
        channels, classes = archive["channels"].tolist(), archive["classes"].tolist()
        for part, counts in rows.items():
            windows, labels, people = (archive[f"{name}_{part}"] for name in ("x", "y", "group"))
            (out / part).mkdir(parents=True, exist_ok=True)
            for person in np.unique(people):
                path, own = out / part / f"person-{person:02}.csv", people == person
                counts.append(write_log(path, windows[own], labels[own], channels, classes))
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description="Write har.npz as one CSV log per person.")
    parser.add_argument("har", type=Path, metavar="HAR_NPZ")
    parser.add_argument("out", type=Path, metavar="OUT")
    arguments = parser.parse_args()
    rows = write_logs(arguments.har, arguments.out)
    print("| Part | People | Rows |\n|---|---:|---:|")
    for part, counts in rows.items():
        print(f"| {part} | {len(counts)} | {sum(counts):,} |")


if __name__ == "__main__":
    main()
