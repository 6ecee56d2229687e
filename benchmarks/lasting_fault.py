"""A pump in an endless anomaly job with default keys, on a real broker: what does it come to take for normal?

Its log begins with normal running. Then come ten times as many rows, in forty pieces, and half way the device is
killed and started again. Each piece is scored by the device's model before it is added, as `predict --follow` would.
Beside that stands the first model's verdict on the last piece.

Arguments name a detector, and then words of the stories to run.
"""

import json
import shutil
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import edgefl
from benchmarks.fleets import bench
from benchmarks.timing import print_table
from tests.support.fleets import command

PIECES, WINDOW = 40, 8
DETECTORS = {"ridge": "", "autoencoder": '[model]\nsource = "autoencoder"\n'}


class Story(NamedTuple):
    clog: Callable[[float], float]  # from the share of the time that has passed; 1 takes a fifth of the flow
    history: int = 4000  # rows
    keep: int = 0


STORIES = {
    "A clog": Story(lambda _: 1),
    "A clog that fills `data.keep`": Story(lambda _: 1, keep=4000),
    "Slow drift": Story(lambda passed: 0.5 * passed),
    "Slow drift, with `data.keep`": Story(lambda passed: 0.5 * passed, keep=4000),
    "No change": Story(lambda _: 0),
    "No change, after only 40 windows": Story(lambda _: 0, history=40 * WINDOW),
}


def rows(random: np.random.Generator, first: int, clog: Any) -> str:
    load = 1 + 0.2 * np.sin((first + np.arange(len(clog))) / 9)
    levels = np.column_stack([40 * (1 - 0.2 * clog), 3 * (1 + 0.15 * clog), np.full(len(clog), 12)])
    readings = levels * load[:, None] + random.normal(0, [0.3, 0.025, 0.1], levels.shape)
    return "".join(f"{flow:.4f},{pressure:.4f},{current:.4f}\n" for flow, pressure, current in readings)


def model_round(state: Path) -> int:
    return int(json.loads(record.read_bytes())["round"]) if (record := state / "model.json").exists() else 0


def wait_for_round(state: Path, number: int, seconds: float) -> bool:
    """A job that has nothing to learn does not get that far."""
    deadline = time.monotonic() + seconds
    while model_round(state) < number and time.monotonic() < deadline:
        time.sleep(0.05)
    return model_round(state) >= number


def row(detector: str, name: str, story: Story) -> list[str]:
    random, header, size = np.random.default_rng(0), "flow,pressure,current\n", max(story.history, 4000) * 10 // PIECES
    with bench() as live:
        job, log, piece, state = (live.folder / name for name in ("job.toml", "log.csv", "piece.csv", "state"))
        keys = f'[objective]\nkind = "anomaly"\n[data]\nwindow = {WINDOW}\n' + f"keep = {story.keep}\n" * bool(
            story.keep
        )
        job.write_text(f'name = "pump"\nrounds = "forever"\n{keys}{DETECTORS[detector]}[fleet]\nmin_devices = 1\n')
        log.write_text(header + rows(random, 0, np.zeros(story.history)))
        live.start(command("serve", job, "--out", live.run, "--broker", live.broker.url))
        join = command(
            "join", "--broker", live.broker.url, "--job", "pump", "--id", "p", "--data", log, "--state", state
        )
        device = live.start(join)
        if not wait_for_round(state, 1, 300):
            raise RuntimeError((live.folder / "log").read_text()[-3000:])
        while model_round(state) < 60 and wait_for_round(state, model_round(state) + 1, 15):
            pass
        first, shares = shutil.copy(state / "model.onnx", live.folder / "first.onnx"), []
        for number in range(PIECES):
            clog = [story.clog((number * size + offset) / (PIECES * size)) for offset in range(size)]
            piece.write_text(header + (added := rows(random, story.history + number * size, np.array(clog))))
            shares.append(edgefl.predict(state, piece).count("anomaly") * WINDOW / size)
            with log.open("a") as file:
                file.write(added)
            if number == PIECES // 2:
                device.kill()
                device.wait()
                device = live.start(join)
            wait_for_round(state, model_round(state) + 1, 30 if number == PIECES // 2 else 10)
        frozen = edgefl.predict(first, piece).count("anomaly") * WINDOW / size
        piece.write_text(header + rows(random, 0, np.zeros(4000)))
        normal = edgefl.predict(state, piece).count("anomaly") * WINDOW / 4000
        figures = [shares[0], np.mean(shares), np.mean(shares[-4:]), frozen, normal]
        return [detector, name, *(f"{share:.1%}" for share in figures), str(model_round(state))]


if __name__ == "__main__":
    header = ["Detector", "Story", "Alarms at first", "Throughout", "In the last tenth", "First model, at the end"]
    stories = [story for story in STORIES.items() if any(word in story[0] for word in sys.argv[2:] or [""])]
    runs = [(detector, *story) for detector in sys.argv[1:2] or DETECTORS for story in stories]
    with ThreadPoolExecutor(len(STORIES)) as pool:  # a run mostly waits for its next round
        table = pool.map(lambda run: row(*run), runs)
        print_table([*header, "Last model, on the first way of running", "Last model's round"], table)
