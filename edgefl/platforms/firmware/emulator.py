"""Running a Cortex-M4F program on qemu's mps2-an386."""

import subprocess
from pathlib import Path

from edgefl.platforms.firmware.toolchain import tool
from edgefl_broker.errors import EdgeflError

BOARD_MEMORY = 4 << 20  # of flash, and of RAM
STORE_SIZE = 16 << 20

_INSTRUCTIONS_PER_TICK = 40  # an instruction is a nanosecond under -icount shift=0, and the timer runs at 25 MHz


def count_instructions(elf: Path, store: Path) -> list[int]:
    """Run a program that logs spans of board_ticks, and give each in instructions."""
    command = [*board_command(elf, store), "-icount", "shift=0", "-serial", "null", "-serial", "stdio"]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False)
    if done.returncode:
        raise EdgeflError(f"The emulated board stopped with status {done.returncode}: {done.stdout}{done.stderr}")
    return [int(ticks) * _INSTRUCTIONS_PER_TICK for ticks in done.stdout.split()]


def board_command(elf: Path, store: Path) -> list[str]:
    if (size := store.stat().st_size) > STORE_SIZE:
        raise EdgeflError(
            f"The samples take {size:,} bytes, and the emulated board holds {STORE_SIZE:,}. Give it fewer."
        )
    loader = f"loader,file={str(store).replace(',', ',,')},addr=0x21000000,force-raw=on"
    quiet = "-nic", "none", "-display", "none", "-monitor", "none", "-semihosting-config", "enable=on,target=native"
    return [tool("qemu-system-arm"), "-M", "mps2-an386", *quiet, "-kernel", str(elf), "-device", loader]
