"""examples/private-fashion.toml, beside the same recipe on pooled data. Give the seeds as arguments."""

import sys
import tempfile
from pathlib import Path

import edgefl
from benchmarks.timing import print_table
from edgefl.job import load_job
from tests.support.toy import summary

_JOB = Path(__file__).parents[2] / "examples/private-fashion.toml"
_POOLED = ["split.kind=iid", "split.devices=1", "privacy.secure_aggregation=false", "fleet.min_updates=1"]
_ROWS = {"40 devices, masked": [], "Pooled": [*_POOLED, "fleet.codec=float32"]}


def row(name: str, seed: str) -> list[str]:
    with tempfile.TemporaryDirectory() as folder:
        job = load_job(_JOB, [*_ROWS[name], f"seed={seed}", "fleet.evaluate_every=100"])
        found = summary(edgefl.simulate(job, out=folder, workers=1, report=False).folder)
    return [name, seed, f"{found['accuracy']:.2%}", f"{found['epsilon']:.3f}", f"{found['bytes_up'] / 1e6:.0f}"]


if __name__ == "__main__":
    rows = (row(name, seed) for seed in sys.argv[1:] or ["0", "1", "2"] for name in _ROWS)
    print_table(["Data", "Seed", "Test accuracy", "ε", "MB up"], rows)
