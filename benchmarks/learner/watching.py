"""Three devices that train under masks, and each score and publish their own log as it grows."""

import re
import sys
import time
from pathlib import Path

import numpy as np

from benchmarks.fleets import bench
from benchmarks.har_logs import write_log
from benchmarks.learner.costs import WITH_COSTS
from benchmarks.timing import print_table
from edgefl.job import load_job
from tests.support.fleets import until

_PEOPLE, _PARTS = 3, 4


def _row(data: Path, kind: str) -> list[str]:
    keys = {"rounds": "forever", "data": {"window": 128, "stride": 64}, "objective": {"kind": kind}}
    job = load_job(keys | {"fleet": {"min_devices": _PEOPLE}})
    with bench() as site, np.load(data / "har.npz") as har, site.broker.overheard("results/#") as heard:
        logs, devices = {}, []
        for person in np.unique(har["group_train"])[:_PEOPLE]:
            own, path = har["group_train"] == person, site.folder / f"{person}.csv"
            labels = har["y_train"][own] * (kind == "classification")
            write_log(path, har["x_train"][own], labels, har["channels"].tolist(), ["normal", *har["classes"][1:]])
            logs[path] = np.array_split(path.read_text().splitlines(keepends=True), _PARTS)
            path.write_text("".join(logs[path][0]))
            join = ["join", "--broker", site.broker.url, "--job", job.name, "--id", path.stem, "--data", str(path)]
            join += ["--state", str(site.folder / path.stem), "--publish", f"{site.broker.url}/results/{person}"]
            devices.append(site.start([sys.executable, "-c", WITH_COSTS, *join]))
        site.serve(job)
        until(lambda: all(path.with_suffix("").joinpath("model.onnx").exists() for path in logs))
        for part in range(1, _PARTS):
            for path, parts in logs.items():
                with path.open("a") as log:
                    log.writelines(parts[part])
            time.sleep(6)
        for device in devices:
            device.terminate()
            device.wait()
        text = (site.folder / "log").read_text()
    peak = max(map(int, re.findall(r"peak (\d+)", text)))
    return [kind, str(len(re.findall(r"(?m)^Round \d+", text))), f"{len(heard):,}", f"{peak / 1e6:.0f}"]


def watching(data: Path, seeds: range) -> None:
    rows = (_row(data, kind) for kind in ("classification", "anomaly"))
    print_table(["Objective", "Rounds", "Published", "Peak MB"], rows)
