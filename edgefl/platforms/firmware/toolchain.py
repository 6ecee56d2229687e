"""Cross-compiling a written library for the Cortex-M4F."""

import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from edgefl.platforms.firmware.stack import stack_bound
from edgefl_broker.errors import EdgeflError

_GCC = "arm-none-eabi-gcc"
_CORE = ("-mcpu=cortex-m4", "-mthumb", "-mfpu=fpv4-sp-d16", "-mfloat-abi=hard", "--specs=nano.specs")
_COMPILE = ("-std=gnu99", "-O2", "-ffunction-sections", "-fdata-sections", "-fcallgraph-info=su")
_PORT = "ports/cortex-m4"
_PACKAGES = "gcc-arm-none-eabi libnewlib-arm-none-eabi qemu-system-arm"


def tool(name: str) -> str:
    if (path := shutil.which(name)) is None:
        raise EdgeflError(f"This needs {name}, which is not installed. On Debian or Ubuntu: apt install {_PACKAGES}")
    return path


@dataclass(frozen=True)
class Binary:
    elf: Path
    flash: int
    ram: int  # with the stack
    stack: int


class CrossBuild:
    """Compiles the library and the board's support once, into library/build, for any number of programs."""

    def __init__(self, library: Path) -> None:
        self.library = library.absolute()
        self._folder = self.library / "build"
        self._folder.mkdir(exist_ok=True)
        support = [self.library / _PORT / name for name in ("startup.c", "board.c", "mqtt.c")]
        self._objects = self._compile([*sorted(self.library.glob("src/*.c")), *support])

    def program(self, main: str | Path = "main.c", flags: Sequence[str] = ()) -> Binary:
        """Link a main function: one of the port's files, or a path."""
        objects = self._objects + self._compile([self.library / _PORT / main], flags)
        stack = stack_bound([path.with_suffix(".ci") for path in objects], "on_reset", ["on_uart"])
        elf = objects[-1].with_suffix(".elf")
        layout = f"-Wl,--gc-sections,--defsym=stack_size={stack}", "-T", self.library / _PORT / "link.ld"
        self._run(_GCC, *_CORE, "-nostartfiles", *layout, *objects, "-lm", "-o", elf)
        code, data, zeroed = map(int, self._run("arm-none-eabi-size", elf).splitlines()[1].split()[:3])
        return Binary(elf, flash=code + data, ram=data + zeroed, stack=stack)

    def _compile(self, sources: list[Path], flags: Sequence[str] = ()) -> list[Path]:
        includes = "-I", self.library / "include", "-I", self.library / _PORT
        self._run(_GCC, *_CORE, *_COMPILE, *flags, *includes, "-c", *sources)
        return [self._folder / source.with_suffix(".o").name for source in sources]

    def _run(self, program: str, *arguments: str | Path) -> str:
        done = subprocess.run(
            [tool(program), *arguments], cwd=self._folder, capture_output=True, text=True, check=False
        )
        if done.returncode:
            raise EdgeflError(f"{program} failed:\n{done.stderr[-2000:].strip()}")
        return done.stdout
