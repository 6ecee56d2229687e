"""Live data: `python -m benchmarks.live [growth] [stream] [endless] [kills] [rare]`.

All but the first use real processes on Mosquitto.
"""

import argparse
import json
import math
import statistics
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import count, islice
from pathlib import Path
from random import gauss
from typing import Any

import numpy as np
import psutil
from numpy.typing import NDArray

import edgefl
from benchmarks.fleets import Bench, Process, bench
from benchmarks.timing import print_table
from edgefl.job import Job, load_job
from edgefl_broker.mqtt.access import Access
from edgefl_broker.mqtt.link import Link, Received
from edgefl_device.data import ReaderSettings, TrainedSet
from edgefl_device.data.keys import sample_keys
from edgefl_device.data.live.file_watch import file_feed
from edgefl_device.data.live.topic_watch import stored_feed
from edgefl_device.data.sources.store import MessageStore, Position
from edgefl_device.data.sources.topics import Topic
from edgefl_device.tasks.local import LocalData
from tests.support.fleets import command, until

WINDOW, BAD_EVERY = 20, 1000
random = np.random.default_rng(0)


def log_rows(start: int, count: int) -> str:
    values = random.normal(size=(count, 3)).tolist()
    return "".join(f"{n},{a:.4f},{b:.4f},{c:.4f},{'xy'[n // 1000 % 2]}\n" for n, (a, b, c) in enumerate(values, start))


def growth_row(rows: int, window: int) -> list[str]:
    """Processor time, so that a busy machine matters little."""
    settings = ReaderSettings(time="t", window=window, validation=0.2, hold_out="sample")
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder) / "log.csv").write_text("t,a,b,c,label\n" + log_rows(0, rows))
        feed, trained, taking, splitting = file_feed(path), TrainedSet(), [], []
        feed.refresh(settings)
        for turn in range(21):
            with path.open("a") as file:
                file.write(log_rows(rows + 100 * turn, 100))
            start = time.process_time()
            samples = feed.refresh(settings)
            taking.append(time.process_time() - start)
            if turn % 5 == 0:
                start = time.process_time()
                LocalData(samples, settings, turn, trained).parts(samples.classes, samples.columns)
                splitting.append(time.process_time() - start)
    assert len(samples) == (rows + 2100) // (window or 1)
    figures = (statistics.median(taking), max(taking), statistics.median(splitting))
    return [f"{rows:,}", str(window or "none"), *(f"{1000 * seconds:.2f}" for seconds in figures)]


def growth() -> None:
    header = ["Rows before", "Window", "Taking in 100 rows, median ms", "Slowest ms", "Hold-out and checks, ms"]
    print_table(header, (growth_row(rows, window) for window in (0, WINDOW) for rows in (10_000, 1_000_000)))


@dataclass
class Sensor:
    """Publishes numbered readings, stamped with the time at which they leave, and now and then a bad message."""

    topic: Topic
    rate: int
    sent: int = 0
    stopped: threading.Event = field(default_factory=threading.Event)

    def play(self) -> None:
        with self.topic.link(listening=False) as link:
            until(lambda: link.problem is None)
            start = time.monotonic()
            while not self.stopped.wait(0.002):
                for n in range(self.sent, min(int(self.rate * (time.monotonic() - start)), self.sent + self.rate)):
                    cells = ", ".join(f'"{name}": {math.sin(n / 9) + gauss(0, 0.1):.4f}' for name in "abc")
                    link.publish(self.topic.name, f'{{"t": {time.time()}, "n": {n}, {cells}}}'.encode())
                    self.sent = n + 1
                    if self.sent % BAD_EVERY == 0:
                        link.publish(self.topic.name, b"{bad")


def anomaly_job(keep: int, **fleet: Any) -> Job:
    data = {"time": "t", "ignore": ["n"], "window": WINDOW, "max_gap": 60, "keep": keep}
    fleet |= {"min_devices": 1, "every": 0}
    tables = {"objective": {"kind": "anomaly"}, "model": {"source": "autoencoder"}, "data": data, "fleet": fleet}
    return load_job({"name": "live", "rounds": "forever", "training": {"learning_rate": 0.02}} | tables)


@contextmanager
def fleet_of_one(live: Bench, job: Job, rate: int) -> Iterator[tuple[Process, Process, Sensor]]:
    """A coordinator and a device that train without a pause, on a sensor's topic."""
    state, url = live.folder / "state", f"{live.broker.url}/readings"
    options = ["--job", job.name, "--id", "pump", "--data", url, "--state", state]
    device, coordinator = live.start(command("join", "--broker", live.broker.url, *options)), live.serve(job)
    until(lambda: "Listening to" in (live.folder / "log").read_text())
    thread = threading.Thread(target=(sensor := Sensor(Topic.parse(url), rate)).play)
    thread.start()
    try:
        until((state / "model.onnx").exists, 600)
        yield coordinator, device, sensor
    finally:
        sensor.stopped.set()
        thread.join()


def last_line(path: Path) -> dict[str, Any]:
    with suppress(OSError, IndexError), path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - 8192))
        return dict(json.loads(file.read().split(b"\n")[-2]))
    return {"round": 0}


def stream(seconds: float = 20) -> None:
    with bench() as live, fleet_of_one(live, anomaly_job(10**6, publish_every=5), 2000) as (_, device, sensor):
        state, results, delays = live.folder / "state", Topic.parse(f"{live.broker.url}/results"), []
        with results.link(listening=True) as link:
            live.start(command("predict", state, sensor.topic, "--follow", "--publish", results))
            until(lambda: any(isinstance(event, Received) for event in link.poll(0.1)))
            first_round, end = last_line(live.run / "metrics.jsonl")["round"], time.monotonic() + seconds
            while time.monotonic() < end:
                payloads = [event.payload for event in link.poll(0.1) if isinstance(event, Received)]
                delays += [1000 * (time.time() - json.loads(payload)["time"]) for payload in payloads]
        killed = time.time()
        device.kill()
        device.wait()
        sensor.stopped.set()
        messages = [
            message.data for block in MessageStore(*state.glob("topics/*")).read(Position()) for message in block
        ]
        readings = [json.loads(text) for text in messages if text.endswith(b"}")]
        missing = readings[-1]["n"] + 1 - len({reading["n"] for reading in readings})
        rounds, trained = (
            last_line(live.run / "metrics.jsonl")["round"] - first_round,
            last_line(live.run / "devices.jsonl"),
        )
        skipped = (live.folder / "log").read_text().rpartition("Left out ")[2].partition(" ")[0]
    rate = len(readings) / (readings[-1]["t"] - readings[0]["t"])
    middle, high = np.percentile(delays, [50, 99])
    rows = {
        "Readings stored": f"{len(readings):,} at {rate:,.0f} a second, with {missing} missing before the last",
        "Bad messages stored, and reported by the last round": f"{messages.count(b'{bad')}, {skipped}",
        "Rounds while predictions were timed": f"{rounds}, the last on {trained['samples']:,} windows",
        "From the last stored reading to the kill": f"{1000 * (killed - readings[-1]['t']):.0f} ms",
        "From a window's last reading to its prediction": f"median {middle:.1f} ms, 99th percentile {high:.1f} ms, "
        f"longest {max(delays):.1f} ms, of {len(delays):,}",
    }
    print_table(["Figure", "Measured"], map(list, rows.items()))


def own_memory(process: psutil.Process) -> int:
    """Resident, without mapped files: the kernel takes those back at will, which would hide a leak."""
    memory = process.memory_info()
    return int(memory.rss - memory.shared)


def folder_size(folder: Path) -> int:
    size = 0
    for path in folder.rglob("*"):
        with suppress(OSError):
            size += path.stat().st_size
    return size


def endless(rounds: int) -> None:
    def rows(live: Bench, coordinator: psutil.Process, device: psutil.Process, sensor: Sensor) -> Iterator[list[str]]:
        before = None
        for mark in range(rounds // 10, rounds + 1, rounds // 10):
            while (done := last_line(live.run / "metrics.jsonl")["round"]) < mark:
                assert coordinator.status() != psutil.STATUS_ZOMBIE, (live.folder / "log").read_text()[-3000:]
                time.sleep(0.05)
            io, sizes = device.io_counters(), [folder_size(live.run), folder_size(live.folder / "state")]
            now = np.array([done, io.write_chars, io.write_bytes, sensor.sent])
            sizes = [own_memory(coordinator), sizes[0], own_memory(device), sizes[1]]
            each = ["", "", ""] if before is None else [f"{n:,.0f}" for n in (now - before)[1:] / (done - before[0])]
            before = now
            yield [f"{done:,}", *(f"{size / 1e6:.2f}" for size in sizes), *each]

    with bench() as live, fleet_of_one(live, anomaly_job(2000, publish_every=10), 200) as (coordinator, device, sensor):
        header = ["Round", "Coordinator MB", "Run folder MB", "Device MB", "State folder MB"]
        header += ["Bytes that the device writes a round", "The same in disk blocks", "Readings a round"]
        print_table(header, rows(live, psutil.Process(coordinator.pid), psutil.Process(device.pid), sensor))
        print(f"model.onnx has {(live.folder / 'state/model.onnx').stat().st_size:,} bytes.")


def kills(times: int = 30, rate: int = 100) -> None:
    """Two devices hear one sensor at QoS 1, and one of them is killed again and again."""
    data = {"time": "t", "window": 8, "stride": 3, "keep": 3000}
    job = load_job({"name": "live", "rounds": "forever", "data": data, "fleet": {"min_devices": 2, "every": "1s"}})
    with bench() as live, Link(Access(live.broker.url), "sensor", [], reliable=True) as sensor:
        url, sent = f"{live.broker.url}/readings", count()

        def join(name: str) -> Process:
            options = ["--job", job.name, "--id", name, "--data", url, "--state", live.folder / name, "--stay"]
            return live.start(command("join", "--broker", live.broker.url, *options))

        def send(seconds: float) -> None:
            for _ in range(round(10 * seconds)):
                rows = [(n, "rare" if n < 100 else "xy"[n // 150 % 2]) for n in islice(sent, rate // 10)]
                texts = [json.dumps({"t": n, "a": gauss(len(label), 1), "label": label}) for n, label in rows]
                texts += ["{bad"] * (rows[0][0] % BAD_EVERY == 0)
                for text in texts:
                    until(partial(sensor.deliver, "readings", text.encode(), None))
                sensor.poll(0)
                time.sleep(0.1)

        steady, killed = join("steady"), join("killed")
        until(lambda: (live.folder / "log").read_text().count("Listening to") == 2)
        live.serve(job)
        for _ in range(times):
            send(random.uniform(0.5, 6))
            killed.kill()
            killed.wait()
            killed = join("killed")
        send(10)
        time.sleep(3)
        held = []
        for name, device in (("steady", steady), ("killed", killed)):
            device.kill()
            device.wait()
            feed = stored_feed("readings", MessageStore(*(live.folder / name).glob("topics/*")), None)
            samples = feed.refresh(job.reader())
            held.append(list(zip(sample_keys(samples), np.array(samples.classes)[samples.labels], strict=True)))
        rare = sum(label == "rare" for _, label in held[1])
        print(f"{next(sent):,} readings, {times} kills: {len(held[0]):,} and {len(held[1]):,} samples, {rare} rare.")
        print("They are the same." if held[0] == held[1] else f"{len(set(held[0]) ^ set(held[1]))} differ.")


def rare(rows: int, tables: dict[str, Any]) -> list[str]:
    """A log grows to that many rows under an endless job, and only its first hundredth has the first class."""

    def drawn(labels: NDArray[np.intp]) -> str:
        values = (4 * np.eye(4)[labels] + random.normal(size=(len(labels), 4))).tolist()
        return "".join(f"{a:.3f},{b:.3f},{c:.3f},{d:.3f},{k}\n" for (a, b, c, d), k in zip(values, labels, strict=True))

    job = load_job({"name": "live", "rounds": "forever", "fleet": {"min_devices": 1, "heartbeat": 1}} | tables)
    with bench() as live:
        log, state, step, sizes = live.folder / "log.csv", live.folder / "state", rows // 40, []
        log.write_text("a,b,c,d,label\n")
        options = ["--job", job.name, "--id", "pump", "--data", log, "--state", state]
        device, _ = live.start(command("join", "--broker", live.broker.url, *options)), live.serve(job)
        for start in range(0, rows, step):
            labels = np.where(np.arange(start, start + step) < rows // 100, 0, random.integers(1, 4, step))
            with log.open("a") as file:
                file.write(drawn(labels))
            wanted = last_line(live.run / "metrics.jsonl")["round"] + 1
            until(lambda wanted=wanted: last_line(live.run / "metrics.jsonl")["round"] >= wanted, 600)
            sizes.append(psutil.Process(device.pid).memory_info().rss / 1e6)
        (test := live.folder / "test.csv").write_text("a,b,c,d,label\n" + drawn(np.zeros(2000, np.intp)))
        recall = np.mean(np.array(edgefl.predict(state, test)) == "0")
    memory = (f"{max(sizes[quarter : quarter + 10]):.0f}" for quarter in range(0, 40, 10))
    return [json.dumps(tables), f"{rows:,}", f"{recall:.1%}", " / ".join(memory)]


def rare_classes(rows: int) -> None:
    header = ["Keys", "Rows", "Recall of the first class", "The device's MB in each quarter"]
    print_table(header, (rare(rows, tables) for tables in ({}, {"training": {"learning_rate": 0.05}})))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["growth", "stream", "endless", "kills", "rare"])
    parser.add_argument("--rounds", type=int, default=5000)
    parser.add_argument("--rows", type=int, default=2_000_000)
    arguments = parser.parse_args()
    parts = {"growth": growth, "stream": stream, "kills": kills}
    parts |= {"endless": lambda: endless(arguments.rounds), "rare": lambda: rare_classes(arguments.rows)}
    for part in arguments.parts:
        parts[part]()
