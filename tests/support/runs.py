"""Made-up run folders, in the form that docs/reference/runs.md gives."""

import json
import time

import numpy as np


def histogram(values):
    return np.histogram(np.clip(values, -4, 4), bins=32, range=(-4, 4))[0].tolist()


def fleet_record(ids, classes=("idle", "pump", "fault"), channels=("x", "y"), faults=None):
    """Devices with standard normal values, but for `faults`: {(device, channel): (gain, offset)}."""
    rng = np.random.default_rng(0)

    def values(device, channel):
        gain, offset = (faults or {}).get((device, channel), (1, 0))
        return gain * rng.normal(size=2000) + offset

    centres = [[0.25, 0.5], [0.75, 0.5]]
    devices = {
        device: {
            "samples": 2000,
            "label_counts": rng.multinomial(2000, rng.dirichlet(np.full(len(classes), 0.5))).tolist(),
            "histograms": [histogram(values(device, channel)) for channel in channels],
            "region": number % 2,
            "position": (centres[number % 2] + rng.uniform(-0.2, 0.2, 2)).tolist(),
        }
        for number, device in enumerate(ids)
    }
    return {"format": 1, "classes": classes, "channels": channels, "region_centres": centres, "devices": devices}


def round_record(number, **changes):
    accuracy = 0.9 - 0.5 / number
    return {
        "round": number,
        "accuracy": accuracy,
        "accuracy_kind": "global",
        "loss": 1 / number,
        "devices": 2,
        "bytes_up": 1_000_000,
        "bytes_down": 2_000_000,
        "bytes_resent": 0,
        "seconds": 1.5,
        "class_accuracy": None,
        "phase": "",
        "worst_accuracy": None,
    } | changes


def device_record(**changes):
    quiet = dict.fromkeys(["memory", "temperature", "power", "throttled", "rejected"])
    return quiet | {"seconds": 0.25} | changes


def status_record(**changes):
    return {
        "format": 1,
        "name": "pumps",
        "state": "running",
        "message": "",
        "round": 3,
        "rounds": 20,
        "updated": time.time(),
        "pid": 4321,
        "awaiting": [],
        "devices": {},
    } | changes


def write_run(folder, **files):
    """A list becomes NAME.jsonl, and a dict NAME.json."""
    for name, content in files.items():
        if isinstance(content, list):
            (folder / f"{name}.jsonl").write_text("".join(json.dumps(line) + "\n" for line in content))
        else:
            (folder / f"{name}.json").write_text(json.dumps(content))
    return folder
