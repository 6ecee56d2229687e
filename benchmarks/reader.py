"""Time and memory to load a long CSV log: `python -m benchmarks.reader`. Linux only.

Each load runs in a new process, after a small one has done the imports. Memory is the rise in peak resident size.
Then a real device trains from a CSV file, for its peak memory. Name `growth` or `device` to run only that.
"""

import multiprocessing
import re
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from edgefl_device.data import ReaderSettings, hold_out, read_samples

MEMORY_TARGET = 3.0  # times the values as float32
LINEAR_TARGET = 1.5  # a row's cost in the longest log, against the shortest
DEVICE_TARGET = 90e6  # bytes


@dataclass(frozen=True)
class Case:
    rows: int
    channels: int = 6
    window: int = 128
    stride: int = 64
    spreadsheet: bool = False  # semicolons, decimal commas and ISO dates


CASES = [
    Case(250_000),
    Case(500_000),
    Case(1_000_000),
    Case(1_000_000, stride=1),
    Case(1_000_000, window=0, stride=0),
    Case(1_000_000, channels=3),
    Case(1_000_000, spreadsheet=True),
]


def write_log(path: Path, case: Case) -> None:
    rng = np.random.default_rng(0)
    with path.open("w") as file:
        lines = [",".join(["time", *(f"sensor_{channel}" for channel in range(case.channels)), "label"])]
        for start in range(0, case.rows, 1000):
            moments = np.arange(start, start + 1000) * 20
            times = np.datetime64("2024-01-01", "ms") + moments if case.spreadsheet else moments / 1000
            label = rng.choice(["walking", "sitting", "standing"])
            for moment, row in zip(times.astype(str), rng.normal(size=(1000, case.channels)).tolist(), strict=True):
                lines.append(",".join([moment, *(f"{value:.4f}" for value in row), label]))
            text = "\n".join(lines) + "\n"
            file.write(text.replace(",", ";").replace(".", ",") if case.spreadsheet else text)
            lines = []


def load(path: Path, warm_up: Path, case: Case) -> tuple[float, int, int]:
    """Processor seconds, bytes of memory, and the number of samples."""
    settings = ReaderSettings(time="time", window=case.window, stride=case.stride)
    read_samples(warm_up, settings)
    Path("/proc/self/clear_refs").write_text("5")  # the peak starts again from here
    before, start = _status("VmRSS"), time.process_time()
    samples = read_samples(path, settings)
    seconds, memory = time.process_time() - start, _status("VmHWM") - before
    if any(part.values is not samples.values for part in hold_out(samples, 0.2, seed=0)):
        raise SystemExit("The validation cut copied the values.")
    return seconds, memory, len(samples)


def _status(key: str) -> int:
    return int(re.findall(rf"{key}:\s*(\d+) kB", Path("/proc/self/status").read_text())[0]) * 1024


def growth() -> None:
    print("| Rows | Channels | Window, stride | Form | Samples | Seconds | µs a row | Memory (MB) | × float32 values |")
    print("|---:|---:|---|---|---:|---:|---:|---:|---:|")
    per_row, ratios = [], []
    with tempfile.TemporaryDirectory() as folder:
        path, warm_up = Path(folder, "log.csv"), Path(folder, "small.csv")
        write_log(warm_up, Case(1000))
        for case in CASES:
            write_log(path, case)
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                seconds, memory, samples = pool.submit(load, path, warm_up, case).result()
            per_row.append(seconds / case.rows)
            ratios.append(memory / (4 * case.rows * case.channels))
            print(
                f"| {case.rows:,} | {case.channels} | {f'{case.window}, {case.stride}' if case.window else 'none'} "
                f"| {'spreadsheet' if case.spreadsheet else 'plain'} | {samples:,} | {seconds:.1f} "
                f"| {per_row[-1] * 1e6:.1f} | {memory / 1e6:.1f} | {ratios[-1]:.2f} |",
                flush=True,
            )
    if max(ratios) > MEMORY_TARGET:
        raise SystemExit(f"Missed: memory is over {MEMORY_TARGET:g} times the values.")
    if per_row[2] > LINEAR_TARGET * per_row[0]:
        raise SystemExit("Missed: time grows faster than the number of rows.")


def device() -> None:
    from benchmarks.device import peak_of, start_device
    from benchmarks.fleets import bench
    from edgefl.job import load_job

    data = {"time": "time", "window": 128, "stride": 64}
    job = {"name": "bench", "rounds": 3, "model": {"source": "cnn1d"}, "data": data, "fleet": {"min_devices": 1}}
    with bench() as site:
        write_log(path := site.folder / "log.csv", Case(20_000))
        coordinator = site.serve(load_job(job))
        peak = peak_of(start_device(site, "csv", path))
        site.finish(coordinator)
    print(f"A device that trains `cnn1d` on a CSV file of 20,000 rows peaks at {peak / 1e6:.1f} MB.")
    if peak > DEVICE_TARGET:
        raise SystemExit(f"Missed: that is over {DEVICE_TARGET / 1e6:g} MB.")


def main() -> None:
    parts = {"growth": growth, "device": device}
    for name in [name for name in parts if name in sys.argv] or parts:
        parts[name]()
        print()


if __name__ == "__main__":
    main()
