"""`lenet` on Fashion-MNIST over 40 simulated devices, masked beside int8: accuracy, bytes and time.

Arguments: a strategy, the rounds, and any seeds. One worker does every device's work, so a round's time is their sum.
"""

import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from itertools import pairwise

import edgefl
from benchmarks.fleets import lenet_job
from benchmarks.timing import print_table
from edgefl.job import load_job
from tests.support.fleets import metrics


def measure(strategy: str, rounds: int, seed: int, masked: bool) -> list[float]:
    """The accuracy, and a round's bytes up, seconds and processor seconds. The first and last rounds do more."""
    split = {"kind": "classes", "classes_per_device": 2} if strategy == "soap" else {"kind": "dirichlet"}
    keys = lenet_job(rounds=rounds, seed=seed, split=split | {"devices": 40}, strategy={"name": strategy})
    keys |= {"fleet": {"evaluate_every": rounds}, "privacy": {"secure_aggregation": masked}}
    if strategy == "soap":
        del keys["training"]
    ends: list[float] = []
    with tempfile.TemporaryDirectory() as folder:
        result = edgefl.simulate(
            load_job(keys), out=folder, workers=1, report=False, on_round=lambda _: ends.append(time.process_time())
        )
        lines = metrics(result.folder)
    usual = [statistics.median(line[key] for line in lines[1:-1]) for key in ("bytes_up", "seconds")]
    return [lines[-1]["accuracy"], *usual, statistics.median(b - a for a, b in pairwise(ends[:-1]))]


def rows(strategy: str, rounds: int, seeds: list[int]) -> Iterator[list[str]]:
    for seed in seeds:
        plain, masked = (measure(strategy, rounds, seed, masks) for masks in (False, True))
        for name, (accuracy, *costs) in (("int8", plain), ("masked", masked)):
            each = zip(costs, plain[1:], (",.0f", ".3f", ".3f"), strict=True)
            yield [
                name,
                str(seed),
                f"{accuracy:.2%}",
                *(f"{own:{form}} ({own / base:.2f}×)" for own, base, form in each),
            ]


if __name__ == "__main__":
    name, count, *given = sys.argv[1:] or ["fedavg", "10"]
    header = [name, "Seed", "Test accuracy", "Bytes up a round", "Seconds a round", "Processor seconds a round"]
    print_table(header, rows(name, int(count), [int(seed) for seed in given] or [0]))
