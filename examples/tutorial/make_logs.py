"""Write made-up accelerometer logs for docs/guides/classify.md: three pumps' own, and a new one without labels."""

import csv
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

RATE, SECONDS = 100, 20
SHAKES = {"idle": (0.0, 0.0), "running": (12.0, 0.5), "worn": (31.0, 0.6), "loose": (4.0, 0.9)}  # Hz, g
PUMPS = {
    "pump-1": (["idle", "running", "worn"], ["x", "y", "z"]),
    "pump-2": (["running", "loose", "idle"], ["z", "x", "y"]),
    "pump-3": (["worn", "loose", "running"], ["y", "z", "x"]),
}

random = np.random.default_rng(0)


def stretch(state: str) -> dict[str, NDArray[np.float64]]:
    hertz, size = SHAKES[state]
    phase = 2 * np.pi * hertz * random.uniform(0.95, 1.05) * np.arange(RATE * SECONDS) / RATE
    clean = {"x": size * np.sin(phase), "y": size / 2 * np.cos(phase), "z": 1 + size / 4 * np.sin(2 * phase)}
    return {axis: values + random.normal(0, 0.1, len(values)) for axis, values in clean.items()}


def write(path: Path, states: list[str], axes: list[str], *, labelled: bool) -> None:
    with path.open("w", newline="") as file:
        rows = csv.writer(file)
        rows.writerow(["time", *axes, *["state"] * labelled])
        for number, state in enumerate(states):
            values = stretch(state)
            for row in range(RATE * SECONDS):
                time = number * (SECONDS + 60) + row / RATE
                rows.writerow([f"{time:.2f}", *(f"{values[axis][row]:.3f}" for axis in axes), *[state] * labelled])


if __name__ == "__main__":
    Path("logs").mkdir(exist_ok=True)
    for pump, (states, axes) in PUMPS.items():
        write(Path("logs", f"{pump}.csv"), states * 2, axes, labelled=True)
    write(Path("today.csv"), ["running", "loose"], ["x", "y", "z"], labelled=False)
