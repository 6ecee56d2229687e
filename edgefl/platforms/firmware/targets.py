"""The processors that the example ports are for: how each is compiled for, and which emulated board has it."""

from dataclasses import dataclass

from edgefl_broker.errors import EdgeflError

STORE_SIZE = 16 << 20  # of the memory in which an emulated board finds its samples
BOARD_MEMORY = 4 << 20  # of its flash, and of its RAM


@dataclass(frozen=True)
class Target:
    name: str  # of its folder in ports/
    flags: str
    machine: str  # for qemu
    store: int  # the address
    clock: int  # of board_ticks, in Hz
    tools: str = "arm-none-eabi"
    emulator: str = "qemu-system-arm"
    packages: str = "gcc-arm-none-eabi libnewlib-arm-none-eabi qemu-system-arm"
    entry: str = "on_reset"


_ARM = "-mthumb --specs=nano.specs"
_MICROBIT = f"microbit -global nrf51-soc.flash-size={BOARD_MEMORY} -global nrf51-soc.sram-size={32 << 20}"
_TARGETS = (
    Target("cortex-m0", f"-mcpu=cortex-m0 -mfloat-abi=soft {_ARM}", _MICROBIT, 0x20400000, 16_000_000),
    Target(
        "cortex-m4",
        f"-mcpu=cortex-m4 -mfpu=fpv4-sp-d16 -mfloat-abi=hard {_ARM}",
        "mps2-an386",
        0x21000000,
        25_000_000,
    ),
    Target(
        "cortex-m33",
        f"-mcpu=cortex-m33 -mfpu=fpv5-sp-d16 -mfloat-abi=hard {_ARM}",
        "mps2-an505",
        0x80000000,
        20_000_000,
    ),
    Target(
        "rv32imc",
        "-march=rv32imc -mabi=ilp32 --specs=picolibc.specs",
        "virt -bios none",
        0x81000000,
        10_000_000,
        tools="riscv64-unknown-elf",
        emulator="qemu-system-riscv32",
        packages="gcc-riscv64-unknown-elf picolibc-riscv64-unknown-elf qemu-system-misc",
        entry="board_run",
    ),
)
TARGETS = {target.name: target for target in _TARGETS}
CORTEX_M4 = TARGETS["cortex-m4"]


def target_named(name: str) -> Target:
    if name not in TARGETS:
        raise EdgeflError(f"There is no target {name!r}. Choose from {', '.join(TARGETS)}.")
    return TARGETS[name]
