"""A program's machine code: from the cache, or else from a child process. Losing the cache only costs time."""

import hashlib
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import astuple
from pathlib import Path

from filelock import FileLock

from edgefl_broker import log
from edgefl_device.engines.native import source
from edgefl_device.engines.native.footprint import checking_bytes
from edgefl_device.engines.native.layer_list import UncoveredError
from edgefl_device.program import Program
from edgefl_device.support.places import cache_folder
from edgefl_device.support.process import available_memory
from edgefl_kernels.training.cpu import Cpu
from edgefl_kernels.training.machine import Image, read_sealed, write_sealed

REFUSED = b"!"  # begins an answer that is a reason
_COMPILER_BYTES = 270_000_000  # Numba and LLVM peak at 238 MB, and the board's other work needs a little
_MOST_SECONDS = 1800  # only for a child that hangs
_CHILD = """
import sys
sys.path[:] = sys.argv[1:]
from edgefl_device.engines.native.child import Cpu, main
main({what!r}, Cpu(*{target!r}))
"""


def image_of(program: Program, target: Cpu, *, insist: bool = False) -> Image:
    """Unless it is to `insist`, it does not compile where memory is short."""
    room = 0 if insist else _COMPILER_BYTES + checking_bytes(program)
    return _image(program.digest + program.layers, len(program.data), program.data + program.layers, target, room)


def kernel_image(name: str, target: Cpu) -> Image:
    """Of the `passes` in that module of this package, which suit any program."""
    return _image(name.encode(), name, b"", target, _COMPILER_BYTES)


def _image(identity: bytes, what: int | str, given: bytes, target: Cpu, room: int) -> Image:
    """Of several processes that want the same one, the first compiles it and the others wait."""
    key = hashlib.sha256(identity + repr(_described(target)).encode()).hexdigest()
    path = cache_folder() / "native" / source.LOADED / key[:32]
    if (answer := read_sealed(path)) is None:
        with _alone(path.with_suffix(".lock")):
            if (answer := read_sealed(path)) is None:
                if room and (free := available_memory()) is not None and free < room:
                    raise UncoveredError(f"compiling needs {room // 10**6} MB of memory, and {free // 10**6} are free")
                answer = _compile(what, given, target)
                with suppress(OSError):
                    write_sealed(path, answer)
    if answer.startswith(REFUSED):
        raise UncoveredError(answer[1:].decode())
    return Image.from_bytes(answer)


def library_folder() -> Path:
    return cache_folder() / "native" / f"kernels-{source.digest(source.KERNELS)}-{_version('numba')}"


def _compile(what: int | str, given: bytes, target: Cpu) -> bytes:
    if tuple(map(int, _version("numba").split(".")[:2])) < (0, 62):
        raise UncoveredError("the native engine needs Numba 0.62 or later")
    log.info("Compiling the model for this processor, once")
    script = _CHILD.format(what=what, target=_described(target))
    command = [sys.executable, "-c", script, *filter(None, sys.path)]
    try:
        done = subprocess.run(command, input=given, capture_output=True, timeout=_MOST_SECONDS)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise UncoveredError(f"its compiler did not run ({type(error).__name__})") from error
    if source.on_disk() != source.LOADED:
        raise UncoveredError("edgefl was changed on disk after this process started. Start it again")
    if done.returncode:
        last = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise UncoveredError(f"its compiler failed ({last or f'status {done.returncode}':.200})")
    return done.stdout


def _version(package: str) -> str:
    from importlib import metadata  # slow to import, and not needed once a model is compiled

    return metadata.version(package)


def _described(target: Cpu) -> tuple[object, ...]:
    return astuple(target)[:-1]


@contextmanager
def _alone(path: Path) -> Iterator[None]:
    with ExitStack() as held:
        with suppress(OSError):
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            held.enter_context(FileLock(path))
        yield
