"""Cross-compiling a written library."""

import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from edgefl.platforms.firmware.stack import stack_bound
from edgefl.platforms.firmware.targets import CORTEX_M4, Target
from edgefl_broker.errors import EdgeflError

_COMPILE = ("-std=gnu99", "-O2", "-ffunction-sections", "-fdata-sections", "-fcallgraph-info=su")


def tool(name: str, target: Target) -> str:
    if (path := shutil.which(name)) is None:
        raise EdgeflError(
            f"This needs {name}, which is not installed. On Debian or Ubuntu: apt install {target.packages}"
        )
    return path


@dataclass(frozen=True)
class Binary:
    elf: Path
    target: Target
    flash: int
    ram: int  # with the stack
    stack: int


class CrossBuild:
    """Compiles the library and the board's support once, under library/build, for any number of programs."""

    def __init__(self, library: Path, target: Target = CORTEX_M4) -> None:
        self.library, self._target = library.absolute(), target
        self._folder = self.library / "build" / target.name
        self._folder.mkdir(parents=True, exist_ok=True)
        self._port, self._bare = self.library / "ports" / target.name, self.library / "ports/bare"
        support = [self._port / "board.c", *(self._bare / name for name in ("startup.c", "serial.c", "mqtt.c"))]
        self._objects = self._compile([*sorted(self.library.glob("src/*.c")), *support])

    def program(self, main: str | Path = "main.c", flags: Sequence[str] = ()) -> Binary:
        """Link a main function: one of ports/bare, or a path."""
        objects = self._objects + self._compile([self._bare / main], flags)
        stack = stack_bound([path.with_suffix(".ci") for path in objects], self._target.entry, ["on_uart"])
        elf = objects[-1].with_suffix(".elf")
        layout = f"-Wl,--gc-sections,--defsym=stack_size={stack}", "-L", self._bare, "-T", self._port / "link.ld"
        self._run("gcc", *self._target.flags.split(), "-nostartfiles", *layout, *objects, "-lm", "-o", elf)
        code, data, zeroed = map(int, self._run("size", elf).splitlines()[1].split()[:3])
        return Binary(elf, self._target, flash=code + data, ram=data + zeroed, stack=stack)

    def _compile(self, sources: list[Path], flags: Sequence[str] = ()) -> list[Path]:
        includes = "-I", self.library / "include", "-I", self._bare
        self._run("gcc", *self._target.flags.split(), *_COMPILE, *flags, *includes, "-c", *sources)
        return [self._folder / source.with_suffix(".o").name for source in sources]

    def _run(self, name: str, *arguments: str | Path) -> str:
        program = f"{self._target.tools}-{name}"
        done = subprocess.run(
            [tool(program, self._target), *arguments], cwd=self._folder, capture_output=True, text=True, check=False
        )
        if done.returncode:
            raise EdgeflError(f"{program} failed:\n{done.stderr[-2000:].strip()}")
        return done.stdout
