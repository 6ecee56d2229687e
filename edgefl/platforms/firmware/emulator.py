"""Running a program on qemu."""

import subprocess
from pathlib import Path

from edgefl.platforms.firmware.targets import STORE_SIZE
from edgefl.platforms.firmware.toolchain import Binary, tool
from edgefl_broker.errors import EdgeflError


def count_instructions(binary: Binary, store: Path) -> list[int]:
    """Run a program that logs spans of board_ticks, and give each in instructions, which last a nanosecond each."""
    command = [*board_command(binary, store, "null"), "-icount", "shift=0"]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False)
    if done.returncode:
        raise EdgeflError(f"The emulated board stopped with status {done.returncode}: {done.stdout}{done.stderr}")
    return [int(ticks) * 10**9 // binary.target.clock for ticks in done.stdout.split()]


def board_command(binary: Binary, store: Path, network: str) -> list[str]:
    """`network` is qemu's name for where the first UART leads. The board's log goes to standard output."""
    if (size := store.stat().st_size) > STORE_SIZE:
        raise EdgeflError(
            f"The samples take {size:,} bytes, and the emulated board holds {STORE_SIZE:,}. Give it fewer."
        )
    target = binary.target
    loader = f"loader,file={str(store).replace(',', ',,')},addr={target.store:#x},force-raw=on"
    quiet = "-nic none -display none -monitor none -chardev stdio,id=log,mux=on"
    wires = f"-semihosting-config enable=on,target=native,chardev=log -serial {network} -serial chardev:log"
    board = "-M", *target.machine.split(), "-kernel", str(binary.elf), "-device", loader
    return [tool(target.emulator, target), *board, *quiet.split(), *wires.split()]
