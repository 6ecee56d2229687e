"""Message formats: `python -m benchmarks.formats [intake] [files] [bad]`. The first uses Mosquitto on loopback."""

import json
import math
import multiprocessing
import sys
import tempfile
import time
from contextlib import suppress
from multiprocessing.sharedctypes import Synchronized
from pathlib import Path

import cbor2
import numpy as np

from benchmarks.timing import print_table
from edgefl_device.data import read_samples
from edgefl_device.data.faults import NoSamplesError
from edgefl_device.data.live.topic_watch import recorded_feed
from edgefl_device.data.sources.topics import Topic
from tests.support.bad_messages import BAD, GOOD, TOPICS
from tests.support.brokers import Mosquitto
from tests.support.fleets import until
from tests.support.messages import START, encoded, keys, topic_feed

RATE, SECONDS, WINDOW = 20_000, 20, 100  # a reading is a row of three channels
LAG_TARGET = BAD_TARGET = 1.0  # seconds
PACKERS = {"JSON": encoded, "CBOR": cbor2.dumps}


def batch(first: int, size: int) -> dict[str, object]:
    """`x` counts the readings, so that one that is lost, repeated or out of place shows."""
    y, z = np.random.default_rng(first).normal(size=(2, size)).round(4).tolist()
    return {"ts": 1000 * START + 1000 * first / RATE, "x": list(range(first, first + size)), "y": y, "z": z}


def play(url: str, packer: str, size: int, ended: "Synchronized[float]") -> None:
    topic = Topic.parse(url)
    messages = [PACKERS[packer](batch(first, size)) for first in range(0, RATE * SECONDS, size)]
    with topic.link(listening=False) as link:
        until(lambda: link.problem is None)
        start = time.monotonic()
        for number, message in enumerate(messages):
            time.sleep(max(0.0, start + number * size / RATE - time.monotonic()))
            link.publish(topic.name, message)
        ended.value = time.monotonic()


def intake_row(packer: str, size: int, lags: list[float]) -> list[str]:
    """The device's own recorder, store and reader, which is asked for its samples four times a second."""
    settings, total = keys(time="ts", window=WINDOW, keep=RATE * SECONDS), RATE * SECONDS
    with tempfile.TemporaryDirectory() as folder, Mosquitto(Path(folder), "log_type subscribe") as broker:
        url, count, context = f"{broker.url}/motor/accel", 0, multiprocessing.get_context("spawn")
        with recorded_feed(Topic.parse(url), None, Path(folder, "state"), 0) as feed:
            until(lambda: "motor/accel" in broker.log.read_text())
            sensor = context.Process(target=play, args=(url, packer, size, ended := context.Value("d", math.inf)))
            sensor.start()
            start = time.process_time()
            while count < total and time.monotonic() < ended.value + 30 and not sensor.exitcode:
                time.sleep(0.25)
                with suppress(NoSamplesError):
                    count = WINDOW * len(feed.refresh(settings))
            used, now = time.process_time() - start, time.monotonic()
            sensor.join()
            lag = now - ended.value
            counted = feed.refresh(settings).batch(slice(None))[:, 0].ravel()
    if not np.array_equal(counted, np.arange(total)):
        raise SystemExit(f"Missed: {len(counted):,} of {total:,} readings came as {packer}, or not in order.")
    lags.append(lag)
    return [packer, f"{size:,}", f"{len(counted):,} of {total:,}", f"{lag:.2f}", f"{used / SECONDS:.0%}"]


def intake() -> None:
    header = ["Format", "Rows to a message", f"Taken in, at {RATE:,} a second", "Behind at the end, s", "Of one core"]
    cases, lags = [("JSON", 20), ("JSON", 200), ("JSON", 2000), ("CBOR", 200)], list[float]()
    print_table(header, (intake_row(*case, lags) for case in cases))
    if max(lags) > LAG_TARGET:
        raise SystemExit(f"Missed: the device fell over {LAG_TARGET:g} s behind.")


def files() -> None:
    rows = [
        (START + n, *values) for n, values in enumerate(np.random.default_rng(0).normal(size=(100_000, 3)).round(4))
    ]
    objects = [dict(zip(("time", *"xyz"), map(float, row), strict=True)) for row in rows]
    texts = {
        "CSV": ["time,x,y,z", *(",".join(map(str, row)) for row in rows)],
        "JSON Lines": map(json.dumps, objects),
        "A JSON array": [json.dumps(objects)],
        "Arrays of 100 rows": (json.dumps(batch(n, 100)).replace('"ts"', '"time"') for n in range(0, 10**5, 100)),
        "Line protocol": (f"motor,site=a x={x},y={y},z={z} {t}000000000" for t, x, y, z in rows),
        "SenML": (
            json.dumps([{"bn": "a:", "bt": t, "n": "x", "v": x}, {"n": "y", "v": y}, {"n": "z", "v": z}])
            for t, x, y, z in rows
        ),
    }

    def row(name: str, path: Path) -> list[str]:
        path.write_text("\n".join(texts[name]) + "\n")
        start = time.process_time()
        samples = read_samples(path, keys(time="time", features=[*"xyz"], window=WINDOW))
        assert len(samples) * WINDOW == len(rows)
        return [name, f"{len(rows) / (time.process_time() - start):,.0f}"]

    with tempfile.TemporaryDirectory() as folder:
        print_table(["File", "Rows of three channels a second"], (row(name, Path(folder, "log")) for name in texts))


def bad() -> None:
    """Among a topic's first messages, which are read more than once."""
    seconds = {}
    for name, (kind, make) in BAD.items():
        messages, settings = [*map(GOOD[kind], range(4)), make(), GOOD[kind](4)], keys(features=["x"], window=1)
        with tempfile.TemporaryDirectory() as folder:
            start = time.process_time()
            assert len(topic_feed(folder, messages, settings, TOPICS[kind]).refresh(settings)) == 5
            seconds[name] = time.process_time() - start
    print_table(["Message", "ms to store, count and skip"], ([name, f"{1000 * s:.0f}"] for name, s in seconds.items()))
    if max(seconds.values()) > BAD_TARGET:
        raise SystemExit(f"Missed: a bad message took over {BAD_TARGET:g} s.")


def main() -> None:
    parts = {"intake": intake, "files": files, "bad": bad}
    for name in [name for name in parts if name in sys.argv] or parts:
        parts[name]()


if __name__ == "__main__":
    main()
