"""Running a Cortex-M4F program on qemu's mps2-an386."""

import re
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from edgefl.platforms.firmware.toolchain import tool
from edgefl_broker.errors import EdgeflError

BOARD_MEMORY = 4 << 20  # of flash, and of RAM
STORE_SIZE = 16 << 20

_QEMU = "qemu-system-arm"
_INSTRUCTIONS_PER_TICK = 40  # an instruction is a nanosecond under -icount shift=0, and the timer runs at 25 MHz


@contextmanager
def running_board(elf: Path, image: Path, port: int, log: Path) -> Iterator[subprocess.Popen[bytes]]:
    """A board whose UART leads to the broker at that port of 127.0.0.1. Leaving the block cuts its power."""
    bridge = f"socket,id=broker,host=127.0.0.1,port={port},nodelay=on,{_reconnect()}"
    command = [*_command(elf, image), "-chardev", bridge, "-serial", "chardev:broker", "-serial", "stdio"]
    with (
        log.open("ab") as output,
        subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output) as process,
    ):
        try:
            yield process
        finally:
            process.kill()


def count_instructions(elf: Path, store: Path) -> list[int]:
    """Run a program that logs spans of board_ticks, and give each in instructions."""
    command = [*_command(elf, store), "-icount", "shift=0", "-serial", "null", "-serial", "stdio"]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False)
    if done.returncode:
        raise EdgeflError(f"The emulated board stopped with status {done.returncode}: {done.stdout}{done.stderr}")
    return [int(ticks) * _INSTRUCTIONS_PER_TICK for ticks in done.stdout.split()]


def _command(elf: Path, store: Path) -> list[str]:
    if (size := store.stat().st_size) > STORE_SIZE:
        raise EdgeflError(
            f"The samples take {size:,} bytes, and the emulated board holds {STORE_SIZE:,}. Give it fewer."
        )
    loader = f"loader,file={str(store).replace(',', ',,')},addr=0x21000000,force-raw=on"
    quiet = "-nic", "none", "-display", "none", "-monitor", "none", "-semihosting-config", "enable=on,target=native"
    return [tool(_QEMU), "-M", "mps2-an386", *quiet, "-kernel", str(elf), "-device", loader]


def _reconnect() -> str:
    """qemu 9.2 renamed the option."""
    banner = subprocess.run([tool(_QEMU), "--version"], capture_output=True, text=True, check=True).stdout
    version = [int(number) for number in re.findall(r"\d+", banner)[:2]]
    return "reconnect-ms=1000" if version >= [9, 2] else "reconnect=1"
