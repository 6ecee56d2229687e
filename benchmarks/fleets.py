"""Real fleets for the benchmarks: processes on a loopback Mosquitto, in a scratch folder."""

import json
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from edgefl.job import Job
from tests.support.brokers import Mosquitto
from tests.support.fleets import command, write_job

Process = subprocess.Popen[bytes]


@dataclass(frozen=True)
class Bench:
    folder: Path
    broker: Mosquitto
    _stack: ExitStack

    @property
    def run(self) -> Path:
        return self.folder / "run"

    def start(self, arguments: list[str]) -> Process:
        """A process that ends with the bench. Its output goes to one log."""
        with (self.folder / "log").open("ab") as log:
            process = self._stack.enter_context(subprocess.Popen(arguments, stdout=log, stderr=log))
        self._stack.callback(process.kill)
        return process

    def serve(self, job: Job, *flags: str) -> Process:
        path = write_job(job, self.folder / "job.toml")
        return self.start(command("serve", path, "--out", self.run, "--broker", self.broker.url, *flags))

    def join(self, job: Job, device: str, data: Path, url: str | None = None) -> Process:
        options = ["--job", job.name, "--id", device, "--data", data, "--state", self.folder / "state" / device]
        return self.start(command("join", "--broker", url or self.broker.url, *options))

    def train(self, job: Job, files: Mapping[str, Path]) -> dict[str, Any]:
        """Run to the end with a process for each device, and return the summary."""
        for device, data in files.items():
            self.join(job, device, data)
        return self.finish(self.serve(job))

    def rounds(self) -> list[dict[str, Any]]:
        """Those that are recorded so far."""
        log = self.run / "metrics.jsonl"
        return [json.loads(line) for line in log.read_text().split("\n")[:-1]] if log.exists() else []

    def finish(self, coordinator: Process) -> dict[str, Any]:
        if coordinator.wait(3000):
            raise RuntimeError((self.folder / "log").read_text()[-3000:])
        summary: dict[str, Any] = json.loads((self.run / "summary.json").read_text())
        return summary


@contextmanager
def bench() -> Iterator[Bench]:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="edgefl-bench-")))
        yield Bench(folder, stack.enter_context(Mosquitto(folder)), stack)


def lenet_job(**tables: Any) -> dict[str, Any]:
    """`lenet` on Fashion-MNIST, without masks, as the peers and the codecs are."""
    training = {"batch_size": 64, "learning_rate": 0.02, "momentum": 0.9}
    keys = {"model": {"source": "lenet"}, "data": {"source": "fashion-mnist"}, "training": training}
    return keys | {"privacy": {"secure_aggregation": False}} | tables
