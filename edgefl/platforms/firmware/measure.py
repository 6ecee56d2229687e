"""What a job's firmware costs on a Cortex-M4F: sizes from the linker, and instructions from the emulator."""

import struct
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from edgefl.job import Job, JobSource, load_job, with_network
from edgefl.platforms.firmware.design import DEFAULT_FLASH, DEFAULT_RAM, Design
from edgefl.platforms.firmware.emulator import BOARD_MEMORY, count_instructions
from edgefl.platforms.firmware.image import sample_image
from edgefl.platforms.firmware.library import Firmware, too_large, write_library
from edgefl.platforms.firmware.toolchain import CrossBuild
from edgefl.strategies.registry import build_strategy
from edgefl_broker.protocol.capabilities import Capability
from edgefl_broker.protocol.training import TrainingConfig
from edgefl_device.data import Samples
from edgefl_device.data.samples import Answer
from edgefl_device.program import CLASSIFIER
from edgefl_device.support.payloads import to_bytes
from edgefl_device.support.sizes import parse_size

TRIAL_SAMPLES = 32


@dataclass(frozen=True)
class Footprint:
    """In bytes and instructions, for the whole example firmware: the library, its MQTT client and its start-up code."""

    flash: int
    ram: int  # with the stack, without the samples
    stack: int
    instructions_per_step: int
    instructions_per_prediction: int
    batch_size: int
    error_feedback: bool

    def __str__(self) -> str:
        feedback = "" if self.error_feedback else "; no room for error feedback"
        return (
            f"Flash         {self.flash:>13,} bytes\n"
            f"RAM           {self.ram:>13,} bytes, {self.stack:,} of them stack; samples aside{feedback}\n"
            f"Training step {self.instructions_per_step:>13,} instructions at batch size {self.batch_size}\n"
            f"Prediction    {self.instructions_per_prediction:>13,} instructions\n"
            "For a Cortex-M4F. Instructions are counted under emulation, and are not cycles."
        )


def measure_firmware(
    job: JobSource | Job, model: str | None = None, *, ram: str | int | None = None, flash: str | int | None = None
) -> Footprint:
    """Build the firmware and run a few steps. Refuses one over `ram` or `flash`, by default 256 KiB and 1 MiB."""
    job = with_network(load_job(job))
    most_ram = min(DEFAULT_RAM if ram is None else parse_size(ram), BOARD_MEMORY)
    most_flash = min(DEFAULT_FLASH if flash is None else parse_size(flash), BOARD_MEMORY)
    design = Firmware(job, model, most_ram).design
    for memory, least, limit in (
        ("RAM", design.buffer_bytes, most_ram),
        ("flash", design.model.values.constants.nbytes, most_flash),
    ):
        if least > BOARD_MEMORY * 0.9:  # it might not even link
            raise too_large(design, memory, f"over {least:,}", limit)

    with tempfile.TemporaryDirectory(prefix="edgefl-firmware-") as scratch:
        write_library(design, Path(scratch))
        build = CrossBuild(Path(scratch))
        binary = build.program()
        for memory, needed, limit in (("RAM", binary.ram, most_ram), ("flash", binary.flash, most_flash)):
            if needed > limit:
                raise too_large(design, memory, f"{needed:,}", limit)
        strategy = build_strategy(job)
        proximal = Capability.PROXIMAL_TERM in strategy.capabilities()
        config = replace(strategy.training_config(job), proximal=0.01 * proximal)  # its size does not change the work
        step, prediction = run_trial(design, build.program("measure.c").elf, config)
    return Footprint(binary.flash, binary.ram, binary.stack, step, prediction, config.batch_size, design.states > 1)


def trial_samples(design: Design) -> Samples:
    """Normal noise, which switches about half of an untrained ReLU layer on, as normalised data does."""
    program = design.program
    x = np.random.default_rng(0).standard_normal((TRIAL_SAMPLES, *program.shape), np.float32)
    rows = np.arange(TRIAL_SAMPLES)
    samples = Samples(values=x, rows=rows, labels=rows % program.outputs, classes=design.schema.classes)
    if program.loss == CLASSIFIER:
        return samples
    return replace(samples, answers=np.ones((TRIAL_SAMPLES, program.outputs), np.float32), target=Answer())


def run_trial(design: Design, elf: Path, config: TrainingConfig) -> tuple[int, int]:
    """The instructions of a step and of a prediction, from a program that reads its trial as measure.c does."""
    steps, values = -(-TRIAL_SAMPLES // config.batch_size), design.model.values
    numbers = config.batch_size, steps, config.learning_rate, config.momentum, config.weight_decay, config.proximal
    store = elf.with_suffix(".trial")
    store.write_bytes(
        struct.pack("<IIffffff", *numbers, config.clip, config.label_offset)
        + to_bytes(values.constants[: design.given_values])
        + to_bytes(values.weights)
        + sample_image(design, "trial", trial_samples(design))
    )
    training, predicting = count_instructions(elf, store)[:2]
    return training // steps, predicting // TRIAL_SAMPLES
