"""A thousand seeded mishaps: kills, restarts, pauses, truncated and deleted files on either side, and duplicate ids.

    python -m benchmarks.soak [--mishaps 1000] [--fleets 8] [--seed 0] [--made-up]

The parties are processes on a Mosquitto, and get real signals. They are forked from one that has imported torch, so
that a restart takes a moment. With --made-up they take turns on a made-up network instead, which waits for no clock.
"""

import argparse
import logging
import multiprocessing
import os
import signal
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

from benchmarks.timing import print_table
from tests.support.brokers import Mosquitto
from tests.support.soak import Soak
from tests.support.world import made_up_world

_FORKS = multiprocessing.get_context("forkserver")
_PRELOADED = [
    "tests.support.soak",
    "edgefl.commands.serve",
    "edgefl.commands.join",
    "edgefl.compiler",
    "edgefl.runs.report",
]


def _live(function: Callable[[], None], log: Path) -> None:
    logging.basicConfig(filename=log, format="%(message)s")
    logging.getLogger("edgefl").setLevel(logging.INFO)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        function()
    except BaseException as error:
        log.with_suffix(".ended").write_text(f"{type(error).__name__}: {error}")
        os._exit(1)


class Process:
    def __init__(self, function: Callable[[], None], log: Path) -> None:
        log.touch()
        self._log, self._process = log, _FORKS.Process(target=_live, args=(function, log))
        self._process.start()

    @property
    def said(self) -> str:
        return self._log.read_text()

    @property
    def ended(self) -> str | None:
        if not (code := self._process.exitcode):
            return None if code is None else ""
        words = self._log.with_suffix(".ended")
        return words.read_text() if words.exists() else f"exit code {code}"

    def kill(self) -> None:
        self._signal(signal.SIGKILL)
        self._process.join()

    def stop(self) -> None:
        self._signal(signal.SIGTERM)
        self._process.join(120)
        if self.ended is None:
            raise AssertionError(f"It does not stop when told to:\n{self.said[-2000:]}")

    def pause(self) -> None:
        self._signal(signal.SIGSTOP)

    def resume(self) -> None:
        self._signal(signal.SIGCONT)

    def _signal(self, number: int) -> None:
        if self._process.pid and self.ended is None:
            with suppress(ProcessLookupError):
                os.kill(self._process.pid, number)


class Machine:
    wait = staticmethod(time.sleep)

    def __init__(self, folder: Path, url: str) -> None:
        self.url, self.processes, self._folder, self._began = url, list[Process](), folder, time.monotonic()

    @property
    def now(self) -> float:
        return time.monotonic() - self._began

    def start(self, function: Callable[[], None]) -> Process:
        self.processes.append(Process(function, self._folder / f"{len(self.processes)}.log"))
        return self.processes[-1]


@contextmanager
def real_world(folder: Path) -> Iterator[Machine]:
    with Mosquitto(folder) as broker:
        machine = Machine(folder, broker.url)
        try:
            yield machine
        finally:
            for process in machine.processes:
                process.kill()


def soak(seed: int, mishaps: int, made_up: bool) -> Counter[str]:
    with (
        tempfile.TemporaryDirectory(prefix="edgefl-soak-") as folder,
        made_up_world() if made_up else real_world(Path(folder)) as world,
    ):
        fleet = Soak(world, Path(folder), seed)
        try:
            fleet.suffer(mishaps)
        except AssertionError as fault:
            print(fault, file=sys.stderr, flush=True)
            fleet.tally["FAULTS"] += 1
    print(f"Seed {seed}: {dict(fleet.tally)}", file=sys.stderr, flush=True)
    return fleet.tally


def main() -> None:
    parser = argparse.ArgumentParser()
    for name, default in {"--mishaps": 1000, "--fleets": 8, "--seed": 0}.items():
        parser.add_argument(name, type=int, default=default)
    parser.add_argument("--made-up", action="store_true")
    given, total = parser.parse_args(), Counter[str]({"FAULTS": 0})
    _FORKS.set_forkserver_preload(_PRELOADED)
    seeds, each = range(given.seed, given.seed + given.fleets), -(-given.mishaps // given.fleets)
    with ThreadPoolExecutor(1 if given.made_up else given.fleets) as pool:
        for tally in pool.map(lambda seed: soak(seed, each, given.made_up), seeds):
            total.update(tally)
    print_table(["What", "Count"], ([what, str(count)] for what, count in sorted(total.items())))
    sys.exit(total["FAULTS"] > 0)


if __name__ == "__main__":
    main()
