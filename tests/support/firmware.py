"""Emulated boards in a real fleet."""

import re
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

from edgefl.platforms.firmware.emulator import board_command
from edgefl.platforms.firmware.image import sample_image
from edgefl.platforms.firmware.library import design_firmware, write_library
from edgefl.platforms.firmware.targets import STORE_SIZE, TARGETS
from edgefl.platforms.firmware.toolchain import CrossBuild
from edgefl_device.data import from_arrays
from tests.support.programs import require


class Board:
    """It stops by itself when the run ends: with status 0 if the run finished, and 1 if it failed or refused it."""

    def __init__(self, binary, image, port, folder, options):
        self._options = options
        self.binary, self._image, self._port, self._log = binary, image, port, folder / "board.log"
        self._power = ExitStack()

    @property
    def log(self):
        return self._log.read_text(errors="replace")

    def reset(self):
        self.switch_off()
        self._process = self._power.enter_context(
            running_board(self.binary, self._image, self._port, self._log, self._options)
        )

    def switch_off(self):
        self._power.close()

    def wait(self, seconds=60):
        return self._process.wait(seconds)


def cross_built(design, folder, target="cortex-m4"):
    require(f"{TARGETS[target].tools}-gcc")
    require(TARGETS[target].emulator)
    write_library(design, folder)
    return CrossBuild(folder, TARGETS[target])


@contextmanager
def started_board(design, binary, port, device, samples, later=None, options=()):
    """`later` are the samples that its sensor reads after the run, and `options` are for qemu."""
    with tempfile.TemporaryDirectory(prefix="edgefl-board-") as scratch:
        image = Path(scratch, "samples")
        own = sample_image(design, device, samples)
        image.write_bytes(own.ljust(STORE_SIZE // 2) + sample_image(design, device, later) if later else own)
        board = Board(binary, image, port, Path(scratch), options)
        try:
            board.reset()
            yield board
        finally:
            board.switch_off()


@contextmanager
def emulated_board(job, port, device, x, y, *, model=None):
    """Build the job's firmware and start a board with those samples, against a broker at 127.0.0.1:port.

    `job` is a Job that has data.source, or data.shape and data.classes. `y` holds class names, or numbers that are.
    """
    design = design_firmware(job, model)
    with tempfile.TemporaryDirectory(prefix="edgefl-firmware-") as scratch:
        binary = cross_built(design, Path(scratch)).program()
        with started_board(design, binary, port, device, from_arrays(x, y)) as board:
            yield board


@contextmanager
def running_board(binary, image, port, log, options):
    """A board whose UART leads to the broker at that port of 127.0.0.1. Leaving the block cuts its power."""
    bridge = f"socket,id=broker,host=127.0.0.1,port={port},nodelay=on,{_reconnect()}"
    command = [*board_command(binary, image, "chardev:broker"), "-chardev", bridge, *options]
    with (
        log.open("ab") as output,
        subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output) as process,
    ):
        try:
            yield process
        finally:
            process.kill()


def _reconnect():
    """qemu 9.2 renamed the option."""
    banner = subprocess.run(["qemu-system-arm", "--version"], capture_output=True, text=True, check=True).stdout
    version = [int(number) for number in re.findall(r"\d+", banner)[:2]]
    return "reconnect-ms=1000" if version >= [9, 2] else "reconnect=1"
