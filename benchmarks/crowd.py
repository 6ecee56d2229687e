"""1,000 MQTT devices against 10, training `lenet` through a default Mosquitto.

Each device has its own connection, protocol session, state folder and eight made-up pictures. To fit on one machine,
250 share a process, its loop and its ONNX Runtime.
"""

import sys
import time
from pathlib import Path

import numpy as np
import psutil

from benchmarks.fleets import bench, lenet_job
from benchmarks.timing import print_table
from edgefl.job import load_job
from edgefl_broker.mqtt.access import Access
from edgefl_broker.mqtt.link import Connected, Link, Received
from edgefl_broker.protocol.messages import Hello, Status, decode
from edgefl_broker.protocol.session import Session
from edgefl_broker.protocol.tasks import Task
from edgefl_broker.protocol.topics import device_and_kind, topic
from edgefl_device.blob_store import DiskBlobStore
from edgefl_device.data import from_arrays
from edgefl_device.inference import Runtime
from edgefl_device.worker import Worker
from tests.support.fleets import metrics

JOB, ROUNDS, TO_A_PROCESS = "crowd", 3, 250


class Device:
    def __init__(self, number: int, url: str, folder: Path, runtime: Runtime) -> None:
        self.name, random = f"d{number}", np.random.default_rng(number)
        samples = from_arrays(random.integers(256, size=(8, 1, 28, 28), dtype=np.uint8), random.integers(10, size=8))
        self.store = DiskBlobStore(folder / self.name / "blobs")
        self.worker = Worker(lambda _: samples, fresh=False, overrides=(), folder=folder / self.name, runtime=runtime)
        self.session = Session(Hello(), self.store, time.monotonic())
        self.link = Link(Access(url), self.name, [topic(JOB, "down", self.name, "+")])

    def turn(self) -> None:
        session, now = self.session, time.monotonic()
        for event in self.link.poll(0):
            if isinstance(event, Connected):
                session.connected(now)
            elif isinstance(event, Received):
                session.receive(decode(device_and_kind(event.topic)[1], event.payload), now)
        session.tick(now)
        while session.events:
            news = session.events.pop(0)
            if isinstance(news, Task):
                session.finish(news.id, self.worker.perform(news, self.store.load(news), lambda: True))
            elif news.status is Status.RUNNING:
                self.worker.prepare(news.run, news.text)
                session.ready(news.session, now)
        while session.outbox:
            message = session.outbox.pop(0)
            self.link.publish(topic(JOB, "up", self.name, message.KIND), message.encode())


def run_devices(url: str, folder: str, first: str, last: str) -> None:
    runtime, parent = Runtime(), psutil.Process().parent()
    devices = [Device(number, url, Path(folder), runtime) for number in range(int(first), int(last))]
    while parent and parent.is_running():
        for device in devices:
            device.turn()
        time.sleep(0.02)


def row(count: int) -> list[str]:
    tables = {"data": {"classes": 10, "validation": 0}, "fleet": {"min_devices": count, "round_timeout": 300}}
    job, peak = load_job(lenet_job(name=JOB, rounds=ROUNDS, **tables)), 0
    with bench() as live:
        coordinator = live.serve(job)
        for first in range(0, count, TO_A_PROCESS):
            share = [live.broker.url, str(live.folder / "state"), str(first), str(min(first + TO_A_PROCESS, count))]
            live.start([sys.executable, "-m", "benchmarks.crowd", *share])
        while coordinator.poll() is None:
            status = Path(f"/proc/{coordinator.pid}/status").read_text()
            peak = max([peak, *(int(line.split()[1]) for line in status.splitlines() if line.startswith("VmHWM"))])
            time.sleep(0.05)
        summary, lines = live.finish(coordinator), metrics(live.run)
    counted = f"{sum(line['devices'] for line in lines):,} of {count * ROUNDS:,}"
    resent = summary["bytes_resent"] / (summary["bytes_up"] + summary["bytes_down"])
    return [f"{count:,}", counted, f"{peak * 1024 / 1e6:.0f} MB", f"{lines[1]['seconds']:.1f} s", f"{resent:.1%}"]


if __name__ == "__main__":
    if sys.argv[1:]:
        run_devices(*sys.argv[1:])
    else:
        print_table(
            ["Devices", "Updates counted", "The coordinator's peak memory", "Round 2", "Resent"], map(row, (10, 1000))
        )
