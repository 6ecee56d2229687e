"""FedBuff with slow devices and with shifts, in simulated time: `python -m benchmarks.late_updates [SEEDS]`.

Fashion-MNIST's first 12,000 training images, on 20 devices, with an MLP of 64. Scores are on the test set.
The defaults were chosen on 4,000 other training images.
"""

import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import numpy as np

import edgefl
from benchmarks.timing import print_table
from edgefl.job import load_job
from edgefl.simulation.datasets import load_source

SLOW = "clock.groups=[{share = 0.25, slowdown = 20}]"
SHIFTS = 'clock.groups=[{devices = ["day-*"], hours = [0, 12]}, {devices = ["night-*"], hours = [12, 24]}]'
JOB = {
    "model": {"args": {"hidden": [64]}},
    "split": {"kind": "dirichlet", "devices": 20, "alpha": 0.5},
    "training": {"learning_rate": 0.05},
    "privacy": {"secure_aggregation": False},  # as under fedbuff
}


class ReachedError(Exception):
    pass


def write_data(folder: Path, *, validation: bool) -> None:
    """The day shift holds classes 0 to 4, and the night shift the rest."""
    train, test = load_source(load_job({"data": {"source": "fashion-mnist"}}).data)
    x, y = train.stored(slice(12_000)), train.labels[:12_000]
    group = np.char.add(np.where(y < 5, "day-", "night-"), (np.arange(len(y)) % 10).astype(str))
    scored = train.subset(np.arange(12_000, 16_000)) if validation else test
    np.savez(folder / "data.npz", x=x, y=y, group=group, x_test=scored.stored(slice(None)), y_test=scored.labels)


def run(folder: Path, seed: int, *overrides: str, until: float = 2.0) -> list[tuple[float, float]]:
    """The clock and the accuracy after each round, up to the first that reaches `until`."""
    lines = []

    def note(line: dict) -> None:
        if line["accuracy"] is not None:
            lines.append((line["clock"], line["accuracy"]))
            if line["accuracy"] >= until:
                raise ReachedError

    overrides = (f"data.source={folder / 'data.npz'}", f"seed={seed}", *overrides)
    with tempfile.TemporaryDirectory() as out, suppress(ReachedError):
        edgefl.simulate(JOB, out=out, overrides=overrides, workers=1, report=False, on_round=note)
    return lines


def slow_devices(folder: Path, seed: int, *fedbuff: str) -> list[str]:
    seconds, accuracy = run(folder, seed, SLOW, "rounds=40")[-1]
    taken, reached = run(folder, seed, SLOW, "rounds=1500", "fleet.evaluate_every=5", *fedbuff, until=accuracy)[-1]
    share = f"{taken / seconds:.2f}" if reached >= accuracy else f"over {taken / seconds:.2f}"
    return [str(seed), f"{accuracy:.1%}", f"{seconds:.0f} s", f"{taken:.0f} s", share]


def shifts(folder: Path, seed: int, *strategy: str) -> float:
    """Four days, ending as the night shift does: the worst moment for the day's classes."""
    rounds = ("split.kind=group", "fleet.every=30m", "rounds=192", "fleet.evaluate_every=192")
    return run(folder, seed, *rounds, *strategy)[-1][1]


def main() -> None:
    seeds, fedbuff = range(int(sys.argv[1]) if sys.argv[1:] else 3), "strategy.name=fedbuff"
    with tempfile.TemporaryDirectory() as scratch:
        write_data(folder := Path(scratch), validation=False)
        header = ["Seed", "FedAvg after 40 rounds", "FedAvg's time", "fedbuff's time to that", "Share"]
        print_table(header, [slow_devices(folder, seed, fedbuff) for seed in seeds])
        cases = {
            "fedavg, always online": (),
            "fedavg, in shifts": (SHIFTS,),
            "fedbuff, in shifts": (SHIFTS, fedbuff),
            "fedbuff, remember = false, in shifts": (SHIFTS, fedbuff, "strategy.remember=false"),
        }
        rows = [[name, *(f"{shifts(folder, seed, *keys):.1%}" for seed in seeds)] for name, keys in cases.items()]
        print_table(["Two shifts", *(f"Seed {seed}" for seed in seeds)], rows)


if __name__ == "__main__":
    main()
