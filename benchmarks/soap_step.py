"""What `soap` adds to a round on the coordinator, for a million weights: its step, and storing what it remembers."""

import statistics
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.timing import print_table
from edgefl.coordinator.store.tree import dump_tree
from edgefl.strategies.preconditioning import Curvature, Side, no_curvature, preconditioned
from edgefl_broker.protocol.wire import digest_of
from edgefl_device.program import lay_out
from edgefl_device.support.files import write_atomically

ROUNDS = 6
MODELS = {
    "One layer of 1,000×1,000": [(1000, 1000)],
    "MLP 784-1280-10": [(1280, 784), (10, 1280)],
    "CNN with a dense layer of 64×16,384": [(32, 27), (64, 288), (64, 16384), (10, 64)],
    "Seven 3×3 convolutions of 128 channels": [(128, 1152)] * 7,
}


def row(name: str) -> list[str]:
    slots = lay_out(slot for shape in MODELS[name] for slot in (("weight", shape), ("bias", shape[:1])))
    known, random, seconds = no_curvature(slots), np.random.default_rng(0), []
    with tempfile.TemporaryDirectory() as folder:
        for _ in range(ROUNDS):
            gradient, start = random.standard_normal(known.first.size, np.float32), time.perf_counter()
            known = preconditioned(gradient, known, slots)[1]
            stored = dump_tree(known, {"Curvature": Curvature, "Side": Side})
            write_atomically(Path(folder, "checkpoint.bin"), digest_of(stored) + stored)
            seconds.append(time.perf_counter() - start)
    times = f"{seconds[0]:.2f}", f"{statistics.median(seconds[1:]):.2f}"
    return [name, f"{known.first.size:,}", *times, f"{len(stored) / 1e6:.0f}"]


if __name__ == "__main__":
    print_table(["Model", "Weights", "First round, s", "Later rounds, s", "MB stored"], map(row, MODELS))
