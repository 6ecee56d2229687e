"""An emulated Cortex-M4F trains beside two Python devices, on a broker on 127.0.0.1.

Each step is a command that you can also run by hand, and is printed before it runs.
"""

import argparse
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from urllib.parse import urlsplit

from edgefl_broker.admin.embedded import embedded_broker

JOB = Path(__file__).absolute().with_name("job.toml")
EDGEFL = [sys.executable, "-m", "edgefl"]


@contextmanager
def started(folder: Path, *command: object, quiet: bool = False) -> Iterator[subprocess.Popen[bytes]]:
    words = list(map(str, command))
    print("$", shlex.join(words[2:] if words[:3] == EDGEFL else words), flush=True)
    output = subprocess.DEVNULL if quiet else None
    with subprocess.Popen(words, cwd=folder, stdin=subprocess.DEVNULL, stdout=output) as process:
        try:
            yield process
        finally:
            process.kill()


def run(folder: Path, *command: object, quiet: bool = False) -> None:
    with started(folder, *command, quiet=quiet) as process:
        if process.wait():
            sys.exit(process.returncode)


def main(folder: Path, out: Path) -> None:
    run(folder, *EDGEFL, "split", JOB, "--out", "data")
    on_board, *others = sorted(path.relative_to(folder) for path in folder.glob("data/*.npz") if path.stem != "test")
    run(folder, *EDGEFL, "firmware", JOB, "--out", "firmware", "--id", "cortex-m4", "--data", on_board)
    port = "--toolchain", "ports/cortex-m4/toolchain.cmake", "-DEDGEFL_PORT=cortex-m4"
    run(folder, "cmake", "-S", "firmware", "-B", "build", *port, quiet=True)
    run(folder, "cmake", "--build", "build", quiet=True)

    with ExitStack() as stack:
        url = stack.enter_context(embedded_broker())
        qemu = (
            "qemu-system-arm -M mps2-an386 -nic none -display none -monitor none -semihosting-config enable=on "
            "-kernel build/firmware.elf -device loader,file=firmware/cortex-m4.samples,addr=0x21000000 "
            f"-serial tcp:127.0.0.1:{urlsplit(url).port},nodelay=on -serial stdio"
        )
        board = stack.enter_context(started(folder, *qemu.split()))
        for number, data in enumerate(others, 1):
            options = "--job", "digits", "--id", f"python-{number}", "--data", data, "--state", f"state-{number}"
            stack.enter_context(started(folder, *EDGEFL, "join", "--broker", url, *options))
        run(folder, *EDGEFL, "serve", JOB, "--out", out, "--broker", url, "--set", f"data.test={folder}/data/test.npz")
        sys.exit(board.wait(30))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, help="a new folder for the run; by default it is not kept")
    kept = parser.parse_args().out
    with tempfile.TemporaryDirectory(prefix="edgefl-microcontroller-") as scratch:
        try:
            main(Path(scratch), kept.absolute() if kept else Path(scratch, "run"))
        except FileNotFoundError as error:
            sys.exit(f"This needs {error.filename}. docs/reference/microcontrollers.md lists what to install.")
