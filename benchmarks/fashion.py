"""Four device processes train `lenet` on Fashion-MNIST through Mosquitto, with float32 and with int8 updates."""

import numpy as np

from benchmarks.fleets import bench, lenet_job
from benchmarks.timing import print_table
from edgefl.job import load_job
from tests.support.fleets import deployed, metrics


def row(codec: str) -> list[str]:
    fleet = {"min_devices": 4, "min_updates": 4, "codec": codec, "evaluate_every": 100}
    job = load_job(lenet_job(rounds=12, split={"kind": "iid", "devices": 4}, fleet=fleet))
    with bench() as live:
        job, files = deployed(job, live.folder / "data")
        summary = live.train(job, files)
        peak = max(line["memory"] for line in metrics(live.run, "devices.jsonl"))
        data = np.load(files["device-0"])["x"].nbytes
    return [codec, f"{summary['accuracy']:.2%}", f"{summary['bytes_up']:,}", f"{(peak - data) / 1e6:.0f} MB"]


if __name__ == "__main__":
    print_table(
        ["Codec", "Accuracy", "Bytes up", "A device's peak memory, less its data"], map(row, ("float32", "int8"))
    )
