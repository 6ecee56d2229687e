"""Bytes over 50 rounds with every device taking part: int4 both ways against float32 both ways."""

import tempfile

import edgefl
from benchmarks.fleets import lenet_job
from benchmarks.timing import print_table


def main() -> None:
    runs = {}
    for codec in ("float32", "int4"):
        fleet = {"codec": codec, "codec_down": codec, "evaluate_every": 100}
        job = lenet_job(rounds=50, split={"kind": "dirichlet", "devices": 10}, fleet=fleet)
        with tempfile.TemporaryDirectory() as folder:
            result = edgefl.simulate(job, out=folder, report=False)
        runs[codec] = result.bytes_up + result.bytes_down, result.accuracy
    rows = (
        [codec, f"{moved:,}", f"{runs['float32'][0] / moved:.1f}×", f"{accuracy:.2%}"]
        for codec, (moved, accuracy) in runs.items()
    )
    print_table(["Codec, both ways", "Bytes up and down", "Fewer (target 6×)", "Accuracy (within 1 point)"], rows)


if __name__ == "__main__":
    main()
