"""`edgefl firmware`: the C library, filled in for one job."""

import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from edgefl.job import Job, JobSource, load_job, with_network
from edgefl.platforms.base import Platform, asset_folder
from edgefl.platforms.firmware.design import CAPABILITIES, DEFAULT_RAM, Design, design_firmware
from edgefl.platforms.firmware.image import sample_image
from edgefl.platforms.firmware.job_c import job_source, model_header
from edgefl.support.plaintext import listed
from edgefl_broker import log
from edgefl_broker.errors import EdgeflError
from edgefl_device.data import read_samples
from edgefl_device.support.sizes import parse_size

_HEADER = "include/edgefl_model.h"


class Firmware(Platform):
    """One of a job's models, for a board with that much RAM to spare."""

    device, capabilities = "a microcontroller", CAPABILITIES
    cure = "docs/reference/microcontrollers.md lists what it can do."

    def __init__(self, job: Job, model: str | None = None, ram: int = DEFAULT_RAM) -> None:
        self.require(job)
        self.design = design_firmware(job, model, ram)

    @classmethod
    def refusals(cls, job: Job) -> list[str]:
        rows = ["A microcontroller holds samples, not files, so it cannot follow data.train_rows."]
        return super().refusals(job) + rows * bool(job.reader().train_rows)

    def build(self, out: Path) -> None:
        write_library(self.design, out)


def write_firmware(
    job: JobSource | Job,
    *,
    out: str | os.PathLike[str],
    model: str | None = None,
    ram: str | int | None = None,
    data: str | os.PathLike[str] | None = None,
    id: str | None = None,
    overrides: Sequence[str] = (),
) -> Path:
    """Write a C99 library that trains the job's model, or the one of its `[models.NAME]` that `model` names.

    `ram` is what the board can spare. With `data` and `id`, it also writes ID.samples for the example ports.
    """
    job, out, limit = with_network(load_job(job, overrides)), Path(out), DEFAULT_RAM if ram is None else parse_size(ram)
    if (data is None) != (id is None):
        raise EdgeflError("--data and --id go together: they are one board's samples and name. Give both, or neither.")
    if out.is_dir() and any(out.iterdir()) and not (out / _HEADER).exists():
        raise EdgeflError(f"{out} holds other files. Give --out a new folder, or one that `edgefl firmware` wrote.")
    design = (firmware := Firmware(job, model, limit)).design
    if design.buffer_bytes > limit:
        raise too_large(design, "RAM", f"over {design.buffer_bytes:,}", limit)
    image = sample_image(design, id, read_samples(Path(data), job.reader())) if data and id else None

    firmware.build(out)
    if image:
        (out / f"{id}.samples").write_bytes(image)
    log.info("Wrote the firmware to %s. Its buffers take %s bytes of RAM.", out, f"{design.buffer_bytes:,}")
    copy = f"{4 * design.program.weight_count:,}"
    if not design.keeps:
        log.warning("During a run it predicts with the weights in training. A kept copy would take %s bytes.", copy)
    if design.states == 1:
        log.warning("It has no error feedback, which would take another %s bytes.", copy)
    if job.data.classes is None and job.objective.traits.has_classes:
        log.info(
            "It joins only a fleet with the classes %s. data.classes fixes them.", listed(design.schema.classes, 12)
        )
    return out


def write_library(design: Design, folder: Path) -> None:
    written = {_HEADER: model_header(design), "src/job.c": job_source(design), "src/graphs.c": design.code.source}
    shutil.copytree(asset_folder("firmware"), folder, copy_function=shutil.copyfile, dirs_exist_ok=True)
    for name, text in written.items():
        (folder / name).write_text(text, encoding="utf-8")


def too_large(design: Design, memory: str, needed: str, limit: int) -> EdgeflError:
    program = design.program
    frozen = program.constant_count - design.given_values
    flag = "--memory" if memory == "RAM" else "--flash"
    return EdgeflError(
        f"The firmware needs {needed} bytes of {memory}, and the board has {limit:,}. In RAM it keeps "
        f"{design.copies} copies of its {program.weight_count:,} trainable weights, at 4 bytes each, and "
        f"{design.code.arena_bytes:,} bytes of activations; {frozen:,} frozen weights lie in flash. "
        f"Use a smaller model, train fewer layers (model.train), or give {flag} if the board has more."
    )
