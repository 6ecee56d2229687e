"""Flash, RAM and instructions on the emulated targets, a training step against hand-written C, and a whole job.

python -m benchmarks.firmware                  # the footprints, and the step
python -m benchmarks.firmware har.npz mixed    # two boards, a browser and a Python device, against four of the last
python -m benchmarks.firmware har.npz          # one of four devices is a board, under ridge and under soap
"""

import re
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from edgefl import fetch_page
from edgefl.job import Job, load_job
from edgefl.platforms.firmware import measure_firmware
from edgefl.platforms.firmware.library import design_firmware, write_library
from edgefl.platforms.firmware.measure import run_trial
from edgefl.platforms.firmware.targets import TARGETS
from edgefl.platforms.firmware.toolchain import CrossBuild
from edgefl.simulation.datasets import load_source
from edgefl_broker.mqtt.access import resolve_access
from edgefl_broker.mqtt.link import Link, Received
from edgefl_device.data import read_samples
from tests.support.brokers import Mosquitto
from tests.support.firmware import cross_built, started_board
from tests.support.fleets import deployed, in_thread, metrics, serve_with_threads
from tests.support.four_kinds import dealt, serve_four_kinds
from tests.support.toy import summary

_DIGITS: dict[str, object] = {
    "model": {"source": "mlp", "args": {"hidden": [32]}},
    "data": {"shape": [64], "classes": 10},
}
_WINDOWS: dict[str, object] = {"data": {"shape": [6, 128], "classes": 6}}
_SOAP: dict[str, object] = {"strategy": {"name": "soap", "batch_size": 16}}
_CNN: dict[str, object] = {"model": {"source": "cnn1d"}}
_REFERENCE = Path(__file__).absolute().with_name("firmware_reference.c")
_FLAGS = ((), ("-O3",), ("-O3", "-funroll-loops"))  # after the -O2 that the library gets


def _job(keys: dict[str, object], strategy: str = "fedavg") -> Job:
    return load_job({**keys, "training": {"batch_size": 16}, "strategy": {"name": strategy}})


def footprints() -> None:
    print("| Model | Target | Flash | RAM | Instructions a step | A prediction |")
    print("|---|---|--:|--:|--:|--:|")
    for name, job, targets in [
        ("`ridge`, 6×128 windows", load_job(_WINDOWS), list(TARGETS)),
        ("`ridge` detector", load_job({"objective": {"kind": "anomaly"}, "data": {"shape": [6, 128]}}), list(TARGETS)),
        ("`cnn1d`, `soap`", load_job(_WINDOWS | _CNN | _SOAP), ["cortex-m4", "cortex-m0"]),
        ("MLP 64-32-10, `soap`", load_job(_DIGITS | _SOAP), ["cortex-m4"]),
        ("MLP 64-32-10, `fedavg`", _job(_DIGITS), ["cortex-m4"]),
    ]:
        for target in targets:
            cost = measure_firmware(job, target=target)
            figures = cost.flash, cost.ram, cost.instructions_per_step, cost.instructions_per_prediction
            print(f"| {name} | {target} | {' | '.join(f'{figure:,}' for figure in figures)} |", flush=True)


def whole_job(data: str) -> None:
    """The bytes are the payloads of all of the board's messages."""
    print("| Learner | Target | Accuracy | Rounds | Samples on the board | Instructions | Bytes up | Bytes down |")
    print("|---|---|--:|--:|--:|--:|--:|--:|")
    keys: dict[str, object] = {"data": {"source": data}, "split": {"kind": "iid", "devices": 4}}
    keys["fleet"] = {"min_devices": 4}
    for name, more, target in [
        ("`ridge`", {}, "cortex-m4"),
        ("`ridge`", {}, "cortex-m0"),
        ("`soap`, `cnn1d`", _CNN, "cortex-m4"),
    ]:
        with tempfile.TemporaryDirectory() as scratch, Mosquitto(folder := Path(scratch)) as broker:
            job, files = deployed(load_job(keys | more), folder / "data")
            design, device, sent = design_firmware(job), next(iter(files)), {"up": 0, "down": 0}
            binary, samples = (
                cross_built(design, folder / "c", target).program(),
                read_samples(files.pop(device), job.reader()),
            )
            with (
                Link(resolve_access(broker.url, None), "counter", [f"edgefl/{job.name}/+/{device}/+"]) as link,
                started_board(design, binary, broker.port, device, samples, options=["-icount", "shift=0"]) as board,
            ):
                run = in_thread(serve_with_threads, job, broker.url, files, folder)
                while not run.done():
                    for event in link.poll(0.1):
                        if isinstance(event, Received):
                            sent[event.topic.split("/")[2]] += len(event.payload)
                board.wait(600)
                ticks = 1024 * int(re.findall(r"(\d+) Ki ticks", board.log)[0])
            figures = len(metrics(folder / "run")), len(samples), ticks * 10**9 // binary.target.clock, *sent.values()
            row = " | ".join(f"{figure:,}" for figure in figures)
            print(f"| {name} | {target} | {run.result().accuracy:.2%} | {row} |", flush=True)


def four_kinds(data: str) -> None:
    """Each device has a quarter of the windows, as a CSV log."""
    train, test = load_source(load_job({"data": {"source": data}}).data)
    assert test is not None
    fetch_page()
    with tempfile.TemporaryDirectory() as scratch:
        arrays = (array for part in (train, test) for array in (part.batch(slice(None)), part.labels))
        job, logs = dealt(*arrays, folder := Path(scratch))
        results = {"Cortex-M0, RISC-V, browser and Python": serve_four_kinds(job, logs, folder, 1200)[0]}
        for name, keys in {"with as many features": ["model.args.features=256"], "with their own number": []}.items():
            (own := folder / name).mkdir()
            with Mosquitto(own) as broker:
                results[f"Four Python devices, {name}"] = serve_with_threads(load_job(job, keys), broker.url, logs, own)
        for name, result in results.items():
            print(f"{name}: {result.accuracy:.2%}, of {summary(result.folder)['details']['samples']:,} samples")


def against_hand_written() -> None:
    print("| Batch | edgefl, `-O2` | By hand, `-O2` | Ratio | By hand, best flags | Ratio |")
    print("|--:|--:|--:|--:|--:|--:|")
    design = design_firmware(_job(_DIGITS))
    configs = [replace(design.job.config(), batch_size=batch) for batch in (1, 2, 16, 32)]
    with tempfile.TemporaryDirectory(prefix="edgefl-firmware-") as scratch:
        write_library(design, Path(scratch))
        build = CrossBuild(Path(scratch))

        def steps(main: str | Path, flags: tuple[str, ...] = ()) -> list[int]:
            binary = build.program(main, flags)
            return [run_trial(design, binary, config)[0] for config in configs]

        columns = [steps("measure.c"), *(steps(_REFERENCE, flags) for flags in _FLAGS)]
    for config, (ours, plain, *tuned) in zip(configs, zip(*columns, strict=True), strict=True):
        best = min(plain, *tuned)
        print(f"| {config.batch_size} | {ours:,} | {plain:,} | {ours / plain:.2f} | {best:,} | {ours / best:.2f} |")


if __name__ == "__main__":
    if sys.argv[2:] == ["mixed"]:
        four_kinds(sys.argv[1])
    elif sys.argv[1:]:
        whole_job(sys.argv[1])
    else:
        footprints()
        print()
        against_hand_written()
