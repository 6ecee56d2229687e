"""The parties of an endurance run: `edgefl` commands, two brokers, and the links between them."""

import json
import os
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from http.client import HTTPException
from itertools import chain
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

from benchmarks.endurance.checks import alarms_shown
from benchmarks.endurance.plant import ALARM_TOPIC, HISTORY, WINDOW, Plant
from benchmarks.live import last_line
from edgefl.job import load_job
from tests.support.brokers import Mosquitto, free_ports
from tests.support.fleets import command, until, write_job
from tests.support.proxy import Proxy

COORDINATOR, DASHBOARD = "coordinator", "dashboard"
DEVICES = ("pump-1", "pump-2", "pump-3", "pump-4")
PATIENCE = 120.0
# The guide's job. Beyond it, rounds have no pause, and bounds are lowered so that a short run meets them many times.
# Each reading starts a window, so that the files with a key for each sample also fill, and are cut back.
JOB = {
    "name": "pumps",
    "rounds": "forever",
    "objective": {"kind": "anomaly"},
    "data": {"time": "n", "window": WINDOW, "stride": 1, "min_samples": HISTORY - WINDOW, "keep": 4000},
    "fleet": {"min_devices": len(DEVICES), "every": 0, "heartbeat": 1, "keep_rounds": 50},
}


class BrokenError(Exception):
    """The run cannot go on."""


class Party:
    """A command that is started again as it was. `state` is the folder that it writes."""

    def __init__(self, log: Path, state: Path | None, *arguments: object) -> None:
        self.log, self.state, self._command = log, state, command(*arguments)
        self.process: subprocess.Popen[bytes] | None = None
        self.environment, self._told_to_end = dict(os.environ), False

    def start(self) -> None:
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(self._command, stdout=log, stderr=log, env=self.environment)
        self._told_to_end = False

    def send(self, number: int) -> None:
        self._told_to_end |= number in (signal.SIGKILL, signal.SIGTERM)
        if self.process:
            self.process.send_signal(number)

    @property
    def runs(self) -> bool:
        return self.process is not None and self.process.poll() is None

    def check(self) -> None:
        if self.process and not self.runs and not self._told_to_end:
            raise BrokenError(f"{self.log.stem} exited by itself:\n{self.log.read_text()[-1500:]}")

    def close(self) -> None:
        if self.process:
            self.process.kill()
            self.process.wait()


class Page:
    """Asks the dashboard what its page asks, as often."""

    def __init__(self, port: int) -> None:
        self.answers, self.errors, self.seen, self.doubled = 0, list[str](), set[str](), set[str]()
        self._url, self._closed = f"http://127.0.0.1:{port}/", threading.Event()
        for work, seconds in ((self._refresh, 1), (lambda: self.ask("charts"), 3)):
            threading.Thread(target=self._repeat, args=(work, seconds), daemon=True).start()

    def ask(self, path: str) -> dict[str, str]:
        """Nothing, if the dashboard is away."""
        try:
            with build_opener(ProxyHandler({})).open(self._url + path, timeout=PATIENCE) as answer:
                parts: dict[str, str] = json.load(answer)
        except HTTPError as error:
            self.errors.append(f"/{path}: {error.code} {error.read(200).decode()}")
            return {}
        except (OSError, HTTPException):
            return {}
        self.answers += 1
        return parts

    def close(self) -> None:
        self._closed.set()

    def _refresh(self) -> None:
        _, ids = alarms_shown(self.ask("live?search=").get("alarms", ""))
        self.seen.update(ids)
        self.doubled.update(one for one in ids if ids.count(one) > 1)

    def _repeat(self, work: Callable[[], object], seconds: float) -> None:
        while not self._closed.wait(seconds):
            work()


@dataclass
class Site:
    folder: Path
    parties: dict[str, Party]
    fleet_broker: Mosquitto
    plant_broker: Mosquitto
    links: dict[str, list[Proxy]]
    plant: Plant
    page: Page

    @property
    def run(self) -> Path:
        return self.folder / "run"

    @property
    def round(self) -> int:
        return int(last_line(self.run / "metrics.jsonl")["round"])

    def begin(self) -> None:
        """Until each device watches its readings, since what it holds before that raises no alarm."""
        for name in (*DEVICES, COORDINATOR):
            self.parties[name].start()
        until(lambda: all("Listening to" in self.parties[name].log.read_text() for name in DEVICES))
        end = time.monotonic() + 3 * PATIENCE
        while not all((self.folder / name / "watch/begun").exists() for name in DEVICES):
            if time.monotonic() > end:
                raise BrokenError("the devices do not get a first model")
            self.tick()
        self.parties[DASHBOARD].start()
        self.plant.planting = True

    def tick(self) -> None:
        """Let a moment pass. A store drops its oldest segments, so each gets a second name that keeps it."""
        time.sleep(0.1)
        self.plant.publish(self.round)
        for party in self.parties.values():
            party.check()
        for name in DEVICES:
            for segment in (self.folder / name).glob("topics/*/*.log"):
                with suppress(FileExistsError, FileNotFoundError):
                    (self.folder / "kept" / name / segment.name).hardlink_to(segment)


@contextmanager
def site(folder: Path, seed: int) -> Iterator[Site]:
    """The fleet's broker stores nothing. The plant's is set as the manual asks of one that carries readings."""
    lasting = f"persistence true\npersistence_location {folder}/\nmax_queued_messages 100000"
    with ExitStack() as stack:
        fleet, plant = (stack.enter_context(Mosquitto(folder, config)) for config in ("", lasting))
        links = {COORDINATOR: [Proxy(fleet.port)]} | {name: [Proxy(fleet.port), Proxy(plant.port)] for name in DEVICES}
        for proxy in chain(*links.values()):
            stack.enter_context(proxy)
        [port], run, job = free_ports(1), folder / "run", write_job(load_job(JOB), folder / "job.toml")
        commands = {
            COORDINATOR: (run, "serve", job, "--out", run, "--broker", links[COORDINATOR][0].url),
            DASHBOARD: (None, "dashboard", run, "--port", port),
        }
        for name in DEVICES:
            (folder / "kept" / name).mkdir(parents=True)
            far, near = (proxy.url for proxy in links[name])
            options = ["--broker", far, "--data", f"{near}/{name}/readings", "--publish", f"{near}/{ALARM_TOPIC}"]
            options += ["--job", JOB["name"], "--id", name, "--state", folder / name, "--stay"]
            commands[name] = (folder / name, "join", *options)
        parties = {
            name: stack.enter_context(closing(Party(folder / f"{name}.log", *own))) for name, own in commands.items()
        }
        for name in DEVICES[1:]:  # so both engines are tried, and this one takes up a new model in a tenth of the time
            parties[name].environment["EDGEFL_ENGINE"] = "onnx"
        pumps, page = (stack.enter_context(closing(one)) for one in (Plant(plant.port, DEVICES, seed), Page(port)))
        yield Site(folder, parties, fleet, plant, links, pumps, page)
