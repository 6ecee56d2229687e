"""A real device's memory and start, and how well `edgefl profile` foresees them: `python -m benchmarks.device`.

Every device is an `edgefl join` process on a loopback Mosquitto. A peak is the process's resident high-water mark as it
exits, shared libraries included. The torch process does no networking at all, and both sides keep their bytecode.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

import edgefl
from benchmarks.fleets import Bench, bench
from benchmarks.timing import median_seconds, print_table
from edgefl.job import Job, load_job
from edgefl.studies.profiling import compile_job, profile
from edgefl_device.support.sizes import parse_size

ENVIRONMENT = {key: value for key, value in os.environ.items() if key != "PYTHONDONTWRITEBYTECODE"}
PRINT_PEAK = "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
JOIN = f"import edgefl.cli\ntry: edgefl.cli.main()\nfinally: {PRINT_PEAK}"
TORCH = f"""
import sys, numpy as np, torch
from torch import nn
torch.set_num_threads(1)
data = np.load(sys.argv[1])
x, y = torch.from_numpy(data["x"]), torch.from_numpy(data["y"])
model = nn.Sequential(
    nn.Conv2d(1, 6, 5), nn.MaxPool2d(2), nn.ReLU(), nn.Conv2d(6, 16, 5), nn.MaxPool2d(2), nn.ReLU(), nn.Flatten(),
    nn.Linear(256, 120), nn.ReLU(), nn.Linear(120, 84), nn.ReLU(), nn.Linear(84, 10),
)
optimizer = torch.optim.SGD(model.parameters(), 0.01, 0.9)
for epoch in range(int(sys.argv[2])):
    for batch in torch.randperm(len(y)).split(64):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model((x[batch] - 128.0) / 64), y[batch]).backward()
        optimizer.step()
    print("steps taken", file=sys.stderr, flush=True)
{PRINT_PEAK}
"""
BATCH_NORM = """
from torch import nn

def build(shape, classes):
    blocks = [(nn.Conv2d(a, b, 3, 1, 1), nn.BatchNorm2d(b), nn.ReLU(), nn.MaxPool2d(2)) for a, b in ((3, 16), (16, 32))]
    return nn.Sequential(*blocks[0], *blocks[1], nn.Flatten(), nn.Linear(2048, classes))
"""
SGD = {"batch_size": 64, "momentum": 0.9}
LARGE_MLP = {"source": "mlp", "args": {"hidden": [2048, 1024]}}


@dataclass(frozen=True)
class Case:
    """With a `limit`, a second device runs under it."""

    title: str
    model: dict[str, Any]
    shape: tuple[int, ...]
    samples: int
    limit: str | None = None
    tables: dict[str, Any] = field(default_factory=dict)

    def job(self, folder: Path, rounds: int) -> Job:
        (folder / "model.py").write_text(BATCH_NORM)
        model = self.model | {"source": self.model["source"].format(folder=folder)}
        keys = {"name": "bench", "rounds": rounds, "model": model, "data": {"shape": self.shape, "classes": 10}}
        return load_job(keys | {"training": SGD} | self.tables, [f"fleet.min_devices={2 if self.limit else 1}"])

    def write_data(self, path: Path, samples: int) -> Path:
        x = np.random.default_rng(0).integers(0, 256, (samples, *self.shape), np.uint8)
        np.savez(path, x=x, y=np.arange(samples) % 10)
        return path


LENET = Case("`lenet`", {"source": "lenet"}, (1, 28, 28), 1500)
CASES = [
    LENET,
    Case("`lenet`, herding", {"source": "lenet"}, (1, 28, 28), 1500, "100MB", {"strategy": {"name": "bherd"}}),
    Case(
        "MLP 64-32-10, int4 both ways",
        {"source": "mlp", "args": {"hidden": [32]}},
        (64,),
        500,
        tables={"fleet": {"codec": "int4", "codec_down": "int4"}},
    ),
    Case("`cnn`, 3×32×32", {"source": "cnn"}, (3, 32, 32), 300, "105MB"),
    Case("A CNN with BatchNorm", {"source": "{folder}/model.py:build"}, (3, 32, 32), 300),
    Case("`cnn1d`, FedProto", {"source": "cnn1d"}, (6, 128), 2000, tables={"strategy": {"name": "fedproto"}}),
    Case("MLP of 3.7M weights, Adam", LARGE_MLP, (784,), 300, tables={"training": {"optimizer": "adam"}}),
    Case("MLP of 3.7M weights, herding", LARGE_MLP, (784,), 600, "256MB", {"strategy": {"name": "bherd"}}),
]


def start_device(site: Bench, device: str, data: Path, *options: str) -> subprocess.Popen[str]:
    arguments = ["join", "--broker", site.broker.url, "--job", "bench", "--id", device, "--data", str(data), *options]
    return start_python(JOIN, *arguments, "--patience", "60", "--state", tempfile.mkdtemp(dir=site.folder))


def start_python(code: str, *arguments: str) -> subprocess.Popen[str]:
    pipe = subprocess.PIPE
    return subprocess.Popen(
        [sys.executable, "-c", code, *arguments], stdout=pipe, stderr=pipe, text=True, env=ENVIRONMENT
    )


def peak_of(process: subprocess.Popen[str]) -> int:
    output, log = process.communicate()
    if process.returncode or "and may use" in log:  # a device that refuses its tasks stays under any limit
        raise RuntimeError(log)
    return 1024 * int(output)


def verdict(text: str, met: bool) -> str:
    return text if met else f"{text}, missed"


def compared(predicted: float, measured: float, within: float) -> str:
    error = predicted / measured - 1
    return verdict(f"{error:+.1%}", abs(error) <= within)


def prediction_rows(case: Case, peaks: dict[str, int]) -> Iterator[list[str]]:
    with bench() as site:
        job, data = case.job(site.folder, rounds=4), case.write_data(site.folder / "data.npz", case.samples)
        program = compile_job(job, out=site.folder / "job.edgefl")
        limits = [None, case.limit] if case.limit else [None]
        profiles = [profile(program, data=data, memory=limit, sweep=False) for limit in limits]
        devices = [
            start_device(site, f"d{index}", data, *(["--memory", limit] if limit else []))
            for index, limit in enumerate(limits)
        ]
        result = edgefl.serve(job, out=site.run, broker=site.broker.url)
        for limit, figures, device in zip(limits, profiles, devices, strict=True):
            predicted, peak, total = figures["memory"]["peak"], peak_of(device), figures["bytes"][0]["total"]
            peaks.setdefault(case.title, peak)
            yield [
                case.title,
                verdict(limit, peak <= parse_size(limit)) if limit else "",
                f"{predicted / 1e6:.1f}",
                f"{peak / 1e6:.1f}",
                compared(predicted, peak, 0.2),
                compared(total["up"], result.bytes_up / len(devices), 0.02),
                compared(total["down"], result.bytes_down / len(devices), 0.02),
            ]


def seconds_to_first_step(process: subprocess.Popen[str], start: float) -> float:
    with process:
        assert process.stderr
        if not any(" steps " in f" {line}" for line in process.stderr):
            raise RuntimeError("The process ended before its first step.")
        seconds = time.perf_counter() - start
        process.terminate()  # it says goodbye; after a kill, the next of its name is welcomed a second late
    return seconds


def peer_rows(peak: int) -> Iterator[list[str]]:
    """The timed device has no state and one batch of data, and joins a job that is under way."""
    with bench() as site:
        data = LENET.write_data(site.folder / "data.npz", LENET.samples)
        stored = LENET.samples * int(np.prod(LENET.shape))
        ours, theirs = peak - stored, peak_of(start_python(TORCH, str(data), "4")) - stored
        yield [
            "Peak memory on `lenet`, data aside",
            f"{ours / 1e6:.1f} MB",
            f"{theirs / 1e6:.1f} MB",
            verdict(f"{ours / theirs:.2f} (at most 0.33)", ours <= theirs / 3),
        ]

        batch = LENET.write_data(site.folder / "batch.npz", 64)
        site.serve(LENET.job(site.folder, rounds=1000))

        def device() -> float:
            start = time.perf_counter()
            return seconds_to_first_step(start_device(site, "d", batch), start)

        def torch_process() -> float:
            start = time.perf_counter()
            return seconds_to_first_step(start_python(TORCH, str(batch), "1"), start)

        device()
        quick, slow = median_seconds([device, torch_process], 3)
        ratio = verdict(f"{quick / slow:.2f} (at most 0.25)", quick <= slow / 4)
        yield ["From start to first step", f"{quick:.2f} s", f"{slow:.2f} s", ratio]


def main() -> None:
    peaks: dict[str, int] = {}
    print_table(
        ["Job", "Under the limit", "Predicted peak, MB", "Measured", "Error (20%)", "Bytes up (2%)", "Bytes down (2%)"],
        (row for case in CASES for row in prediction_rows(case, peaks)),
    )
    print_table(["A device", "edgefl", "A torch process", "Ratio"], peer_rows(peaks[LENET.title]))


if __name__ == "__main__":
    main()
