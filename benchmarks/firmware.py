"""Flash, RAM and instructions on the emulated Cortex-M4F, and a training step against hand-written C."""

import tempfile
from dataclasses import replace
from pathlib import Path

from edgefl.job import Job, load_job
from edgefl.platforms.firmware import measure_firmware
from edgefl.platforms.firmware.design import design_firmware
from edgefl.platforms.firmware.library import write_library
from edgefl.platforms.firmware.measure import run_trial
from edgefl.platforms.firmware.toolchain import CrossBuild

_DIGITS: dict[str, object] = {
    "model": {"source": "mlp", "args": {"hidden": [32]}},
    "data": {"shape": [64], "classes": 10},
}
_WINDOWS: dict[str, object] = {"model": {"source": "cnn1d"}, "data": {"shape": [6, 128], "classes": 6}}
_REFERENCE = Path(__file__).absolute().with_name("firmware_reference.c")
_FLAGS = ((), ("-O3",), ("-O3", "-funroll-loops"))  # after the -O2 that the library gets


def _job(keys: dict[str, object], strategy: str = "fedavg") -> Job:
    return load_job({**keys, "training": {"batch_size": 16}, "strategy": {"name": strategy}})


def footprints() -> None:
    print("| Model | Flash | RAM | Of that, stack | Instructions a step of 16 | A prediction |")
    print("|---|--:|--:|--:|--:|--:|")
    for name, job in {
        "MLP 64-32-10": _job(_DIGITS),
        "The same, for ProtoNorm": _job(_DIGITS, "protonorm"),
        "`cnn1d` on 6×128 windows": _job(_WINDOWS),
    }.items():
        cost = measure_firmware(job)
        figures = cost.flash, cost.ram, cost.stack, cost.instructions_per_step, cost.instructions_per_prediction
        print(f"| {name} | {' | '.join(f'{figure:,}' for figure in figures)} |")


def against_hand_written() -> None:
    print("| Batch | edgefl, `-O2` | By hand, `-O2` | Ratio | By hand, best flags | Ratio |")
    print("|--:|--:|--:|--:|--:|--:|")
    design = design_firmware(_job(_DIGITS))
    configs = [replace(design.job.config(), batch_size=batch) for batch in (1, 2, 16, 32)]
    with tempfile.TemporaryDirectory(prefix="edgefl-firmware-") as scratch:
        write_library(design, Path(scratch))
        build = CrossBuild(Path(scratch))

        def steps(main: str | Path, flags: tuple[str, ...] = ()) -> list[int]:
            elf = build.program(main, flags).elf
            return [run_trial(design, elf, config)[0] for config in configs]

        columns = [steps("measure.c"), *(steps(_REFERENCE, flags) for flags in _FLAGS)]
    for config, (ours, plain, *tuned) in zip(configs, zip(*columns, strict=True), strict=True):
        best = min(plain, *tuned)
        print(f"| {config.batch_size} | {ours:,} | {plain:,} | {ours / plain:.2f} | {best:,} | {ours / best:.2f} |")


if __name__ == "__main__":
    footprints()
    print()
    against_hand_written()
