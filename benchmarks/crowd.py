"""Many MQTT devices in a real job, through a default Mosquitto.

    python -m benchmarks.crowd                                   # 10, 100 and 1,000 devices train `lenet`
    python -m benchmarks.crowd --devices 100 --model mebibyte --max-rate 15 --rounds 1
    python -m benchmarks.crowd --devices 10000 --model tiny --rounds 2

Each device has its own connection, agent, worker, state folder and eight made-up pictures. Unlike `edgefl join`, up to
2,500 share a process, its ONNX Runtime and one thread, in which they train in turn; they never reconnect, and their
links are loopback.
"""

import argparse
import resource
import selectors
import sys
import time
from collections.abc import Collection
from pathlib import Path

import numpy as np
import psutil

from benchmarks.fleets import bench, lenet_job
from benchmarks.timing import print_table
from edgefl.job import load_job
from edgefl_broker.mqtt.access import Access
from edgefl_broker.mqtt.connection import Connection
from edgefl_broker.mqtt.link import Connected, Event, Received
from edgefl_broker.protocol.messages import Hello
from edgefl_broker.protocol.tasks import Kind, Role, Task
from edgefl_broker.protocol.topics import topic
from edgefl_device.agent.loop import Agent
from edgefl_device.agent.worker import Worker
from edgefl_device.data import from_arrays
from edgefl_device.engines.runtime import Runtime
from edgefl_device.storage.blobs import DiskBlobStore
from tests.support.world import AtOnce

JOB, TO_A_PROCESS = "crowd", 2500
MODELS = {  # with the side of a picture
    "lenet": ({"source": "lenet"}, 28),
    "mebibyte": ({"source": "mlp", "args": {"hidden": [330]}}, 28),
    "tiny": ({"source": "mlp", "args": {"hidden": [16]}}, 8),
}


class BareLink:
    """A link without a thread of its own."""

    max_rate, problem, resting = 0.0, None, False

    def __init__(self, url: str, name: str) -> None:
        self.events: list[Event] = []
        self.connection = Connection(
            Access(url),
            name,
            [topic(JOB, "down", name, "+")],
            on_login=lambda: None,
            on_ready=lambda: self.events.append(Connected()),
            on_message=lambda name, payload: self.events.append(Received(name, payload)),
        )
        self.connection.open(None, keepalive=3600)
        self.publish = self.connection.publish

    def poll(self, timeout: float) -> list[Event]:
        events, self.events = self.events, []
        return events

    def listen(self, topics: Collection[str]) -> None:
        self.connection.listen(topics)

    def wake(self) -> None:
        pass


class TimedStore(DiskBlobStore):
    """Prints when a training task comes, and when its model has."""

    def begin(self, task: Task) -> None:
        super().begin(task)
        self._note(task)

    def load(self, task: Task) -> dict[Role, bytes] | None:
        self._note(task)
        return super().load(task)

    def _note(self, task: Task) -> None:
        if task.kind is Kind.TRAIN:
            print(f"fetching {task.round} {time.time()} {task.blobs[Role.MODEL].length}\n", end="", flush=True)


def run_devices(url: str, folder: str, side: str, first: str, last: str) -> None:
    runtime, parent, selector = Runtime(engine="onnx"), psutil.Process().parent(), selectors.DefaultSelector()

    def turn(link: BareLink, agent: Agent) -> None:
        link.connection.advance(readable=True)
        while link.connection.has_input:
            link.connection.advance(readable=True)
        if not link.connection.is_open:
            sys.exit(f"A device lost its connection: {link.connection.why_closed()}")
        agent.turn(0)
        while agent._pending:
            agent.turn(0)

    for number in range(int(first), int(last)):
        name, random = f"d{number}", np.random.default_rng(number)
        pictures = random.integers(256, size=(8, 1, int(side), int(side)), dtype=np.uint8)
        samples, own = from_arrays(pictures, random.integers(10, size=8)), Path(folder, name)
        worker = Worker(lambda _, samples=samples: samples, fresh=False, overrides=(), folder=own, runtime=runtime)
        link = BareLink(url, name)
        agent = Agent(link, TimedStore(own / "blobs"), worker, Hello(), JOB, name, None, background=AtOnce())
        selector.register(link.connection.fileno, selectors.EVENT_READ, (link, agent))
    timers = 0.0
    while parent and parent.is_running():
        for key, _ in selector.select(0.1):
            turn(*key.data)
        if time.monotonic() > timers:
            for key in selector.get_map().values():
                turn(*key.data)
            timers = time.monotonic() + 0.1 + len(selector.get_map()) / 1000


def row(count: int, given: argparse.Namespace) -> list[str]:
    (model, side), peak = MODELS[given.model], 0
    tables = {"data": {"classes": 10, "validation": 0}, "fleet": {"min_devices": count, "round_timeout": 1800}}
    job = load_job(lenet_job(name=JOB, rounds=given.rounds + 1, model=model, **tables))
    with bench() as live:
        coordinator = live.serve(job, *(["--max-rate", str(given.max_rate)] if given.max_rate else []))
        while "Serving the job" not in (live.folder / "log").read_text() and coordinator.poll() is None:
            time.sleep(0.1)
        for first in range(0, count, TO_A_PROCESS):
            share = [live.broker.url, live.folder / "state", side, first, min(first + TO_A_PROCESS, count)]
            live.start([sys.executable, "-m", "benchmarks.crowd", "--share", *map(str, share)])
        while coordinator.poll() is None:
            status = Path(f"/proc/{coordinator.pid}/status").read_text()
            peak = max([peak, *(int(line.split()[1]) for line in status.splitlines() if line.startswith("VmHWM"))])
            time.sleep(0.2)
        summary, lines = live.finish(coordinator), live.rounds()
        log = [line.split()[1:] for line in (live.folder / "log").read_text().splitlines() if line[:9] == "fetching "]
        kept = len(list((live.folder / "state").glob("*/model.onnx")))
    usual = lines[-2]  # the last round also hands over the final model
    times, size = [float(at) for number, at, _ in log if int(number) == usual["round"]], int(log[0][2])
    return [
        f"{count:,}",
        f"{sum(line['devices'] for line in lines):,} of {count * len(lines):,}",
        f"{kept:,}",
        f"{peak * 1024 / 1e6:.0f} MB",
        f"{usual['seconds']:.1f} s",
        f"{size:,} bytes in {max(times) - min(times):.1f} s",
        f"{usual['bytes_sent'] / size:.2f}",
        f"{summary['bytes_resent'] / (summary['bytes_up'] + summary['bytes_down']):.1%}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--devices", type=int, nargs="+", default=[10, 100, 1000])
    parser.add_argument("--model", choices=MODELS, default="lenet")
    parser.add_argument("--rounds", type=int, default=2, help="before the last; the figures are of the last of these")
    parser.add_argument("--max-rate", type=float)
    parser.add_argument("--share", nargs=5, help=argparse.SUPPRESS)
    given, (_, most) = parser.parse_args(), resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    if given.share:
        run_devices(*given.share)
        return
    header = ["Devices", "Updates counted", "Final models", "The coordinator's peak memory", "A round"]
    header += ["The model reaches all", "Models' worth published in it", "Resent"]
    print_table(header, (row(count, given) for count in given.devices))


if __name__ == "__main__":
    main()
