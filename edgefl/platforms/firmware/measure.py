"""What a job's firmware costs: sizes from the linker, and instructions from the emulator."""

import struct
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from edgefl.job import Job, JobSource, load_job
from edgefl.platforms.firmware.design import DEFAULT_FLASH, DEFAULT_RAM, Design
from edgefl.platforms.firmware.emulator import count_instructions
from edgefl.platforms.firmware.image import sample_image
from edgefl.platforms.firmware.library import Firmware, too_large, write_library
from edgefl.platforms.firmware.targets import BOARD_MEMORY, CORTEX_M4, target_named
from edgefl.platforms.firmware.toolchain import Binary, CrossBuild
from edgefl.strategies.registry import build_strategy
from edgefl_broker.protocol.capabilities import Capability
from edgefl_broker.protocol.training import TrainingConfig
from edgefl_device.data import Samples
from edgefl_device.data.samples import Answer
from edgefl_device.program import ANOMALY, CLASSIFIER
from edgefl_device.storage.batches import FLOOR
from edgefl_device.support.sizes import parse_size

TRIAL_SAMPLES = 32
_SUMMED = 120


@dataclass(frozen=True)
class Footprint:
    """In bytes and instructions, for the whole example firmware: the library, its MQTT client and its start-up code."""

    flash: int
    ram: int  # with the stack, without the samples
    stack: int
    instructions_per_step: int  # under ridge: all the sums of that batch, ready to send
    instructions_per_prediction: int
    batch_size: int
    error_feedback: bool

    def __str__(self) -> str:
        return (
            f"Flash         {self.flash:>13,} bytes\n"
            f"RAM           {self.ram:>13,} bytes, {self.stack:,} of them stack; samples aside\n"
            f"Training step {self.instructions_per_step:>13,} instructions for {self.batch_size} samples\n"
            f"Prediction    {self.instructions_per_prediction:>13,} instructions\n"
            + "It has no error feedback.\n" * (not self.error_feedback)
            + "Instructions are counted under emulation, and are not cycles."
        )


def measure_firmware(
    job: JobSource | Job,
    model: str | None = None,
    *,
    ram: str | int | None = None,
    flash: str | int | None = None,
    target: str = CORTEX_M4.name,
) -> Footprint:
    """Build the firmware and run a few steps. Refuses one over `ram` or `flash`, by default 256 KiB and 1 MiB."""
    processor = target_named(target)
    most_ram = min(DEFAULT_RAM if ram is None else parse_size(ram), BOARD_MEMORY)
    most_flash = min(DEFAULT_FLASH if flash is None else parse_size(flash), BOARD_MEMORY)
    design = Firmware(load_job(job), model, None if ram is None else most_ram).design
    for memory, least, limit in (("RAM", design.buffer_bytes, most_ram), ("flash", design.flash_bytes, most_flash)):
        if least > BOARD_MEMORY * 0.9:  # it might not even link
            raise too_large(design, memory, f"over {least:,}", limit)

    with tempfile.TemporaryDirectory(prefix="edgefl-firmware-") as scratch:
        write_library(design, Path(scratch))
        build = CrossBuild(Path(scratch), processor)
        binary = build.program()
        for memory, needed, limit in (("RAM", binary.ram, most_ram), ("flash", binary.flash, most_flash)):
            if needed > limit:
                raise too_large(design, memory, f"{needed:,}", limit)
        config = _trial_config(design)
        step, prediction = run_trial(design, build.program("measure.c"), config)
    return Footprint(binary.flash, binary.ram, binary.stack, step, prediction, config.batch_size, design.states > 1)


def _trial_config(design: Design) -> TrainingConfig:
    if design.program.frozen:
        return TrainingConfig(batch_size=max(_SUMMED, 2 * FLOOR * design.labels))
    strategy = build_strategy(design.job)
    proximal = Capability.PROXIMAL_TERM in strategy.capabilities()
    return replace(strategy.training_config(design.job), proximal=0.01 * proximal)  # its size does not change the work


def trial_samples(design: Design, count: int) -> Samples:
    """Normal noise, which switches about half of an untrained ReLU layer on, as normalised data does."""
    program = design.program
    x = np.random.default_rng(0).standard_normal((count, *program.shape), np.float32)
    rows = np.arange(count)
    samples = Samples(values=x, rows=rows, labels=rows % program.outputs, classes=design.schema.classes)
    if program.loss == CLASSIFIER:
        return samples
    answers = np.full((count, program.outputs), program.loss != ANOMALY, np.float32)
    return replace(samples, answers=answers, target=Answer())


def run_trial(design: Design, binary: Binary, config: TrainingConfig) -> tuple[int, int]:
    """The instructions of a step and of a prediction, from a program that reads its trial as measure.c does."""
    count = config.batch_size if design.program.frozen else TRIAL_SAMPLES
    steps = -(-count // config.batch_size)
    numbers = config.batch_size, steps, config.learning_rate, config.momentum, config.weight_decay, config.proximal
    store = binary.elf.with_suffix(".trial")
    store.write_bytes(
        struct.pack("<IIffffff", *numbers, config.clip, config.label_offset)
        + design.example_values()
        + sample_image(design, "trial", trial_samples(design, count))
    )
    training, predicting = count_instructions(binary, store)[:2]
    return training // steps, predicting // count
