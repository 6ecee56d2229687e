"""Trains with a device on another Python, such as an emulated Arm one, and checks the result against a simulation."""

import sys

import numpy as np

import edgefl
from benchmarks.fleets import bench
from tests.support.fleets import deployed, small_job, weights

_TOLERANCE = 1e-4


def main(python: str) -> None:
    tables = {"model": {"source": "cnn"}, "data": {"source": "digits", "shape": [1, 8, 8]}}
    fleet = ("split.devices=1", "fleet.min_devices=1", "fleet.codec=float32", "fleet.round_timeout=3000")
    simulated = small_job(*fleet, "rounds=1", "strategy.name=bherd", "training.batch_size=128", **tables)
    with bench() as live:
        job, files = deployed(simulated, live.folder / "data")
        options = ["--broker", live.broker.url, "--job", job.name, "--id", "device-0", "--data", files["device-0"]]
        live.start([python, "-m", "edgefl", "join", *map(str, options), "--state", str(live.folder / "state")])
        live.finish(live.serve(job))
        reference = edgefl.simulate(simulated, out=live.folder / "simulated", workers=1, report=False)
        difference = np.abs(weights(live.run) - weights(reference.folder)).max()
    print(f"The device's herded CNN round differs from this machine's by at most {difference:.1e}.")
    if not difference < _TOLERANCE:
        sys.exit(f"That is over {_TOLERANCE}.")


if __name__ == "__main__":
    main(sys.argv[1])
