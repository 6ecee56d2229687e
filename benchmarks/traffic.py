"""Bytes over 50 rounds of FedAvg with every device taking part, with each codec both ways."""

import argparse
from pathlib import Path

from benchmarks.studies.runner import Keys, Run, Runner, megabytes, percent
from benchmarks.timing import print_table
from edgefl_device.codecs import CODECS

JOB: Keys = {
    "rounds": 50,
    "model.source": "lenet",
    "data.source": "fashion-mnist",
    "split.kind": "dirichlet",
    "split.devices": 10,
    "training.batch_size": 64,
    "training.learning_rate": 0.02,
    "training.momentum": 0.9,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.traffic", description=__doc__)
    parser.add_argument("--codecs", nargs="+", choices=CODECS, default=["compact"], help="beside float32")
    parser.add_argument("--seeds", type=int, default=1, help="run seeds 0 to SEEDS - 1")
    parser.add_argument("--out", type=Path, default=Path("runs/studies"), help="where the runs are kept")
    parser.add_argument("--workers", type=int, help="worker processes; by default one a core")
    arguments = parser.parse_args()
    runner = Runner(arguments.out, arguments.seeds, arguments.workers)

    def runs(codec: str) -> list[Run]:
        return runner.repeated({**JOB, "fleet.codec": codec, "fleet.codec_down": codec})

    def row(codec: str) -> list[str]:
        fewer = sum(run.bytes for run in runs("float32")) / sum(run.bytes for run in runs(codec))
        return [codec, megabytes(runs(codec)), f"{fewer:.1f}×", percent(run.test for run in runs(codec))]

    print_table(["Codec, both ways", "MB moved", "Fewer", "Test accuracy"], map(row, ["float32", *arguments.codecs]))


if __name__ == "__main__":
    main()
