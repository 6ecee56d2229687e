"""examples/activity.toml through Mosquitto, with a device process for each person's CSV log, for three seeds."""

import shutil
import sys
from pathlib import Path

from benchmarks.fleets import bench
from benchmarks.har_logs import write_logs
from benchmarks.timing import print_table
from edgefl.job import load_job

JOB = Path(__file__).parents[1] / "examples/activity.toml"


def row(har: Path, seed: int) -> list[str]:
    with bench() as live:
        write_logs(har, live.folder / "logs")
        job = load_job(shutil.copy(JOB, live.folder), [f"seed={seed}"])
        logs = {path.stem: path for path in (live.folder / "logs/train").iterdir()}
        summary = live.train(job, logs)
    return [str(seed), str(len(logs)), f"{summary['accuracy']:.1%}"]


if __name__ == "__main__":
    print_table(
        ["Seed", "Devices", "Accuracy on the unseen people"], (row(Path(sys.argv[1]), seed) for seed in range(3))
    )
