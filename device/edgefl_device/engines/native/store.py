"""A program's machine code: from the cache, or else from a child process. Losing the cache only costs time."""

import hashlib
import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import astuple
from functools import partial
from pathlib import Path
from typing import Any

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
_COMPILER_BYTES = 190_000_000  # LLVM peaks at 160 MB, and the board's other work needs a little
_MOST_SECONDS = 1800  # only for a child that hangs
_CHILD = f"""
import importlib, pickle, sys
sys.path[:] = sys.argv[2:]
from edgefl_broker.errors import EdgeflError
module, function = sys.argv[1].split(".")
out, sys.stdout = sys.stdout.buffer, sys.stderr
try:
    out.write(getattr(importlib.import_module("{__package__}." + module), function)(*pickle.load(sys.stdin.buffer)))
except EdgeflError as error:
    out.write({REFUSED!r} + str(error).encode())
"""


def image_of(program: Program, target: Cpu, *, insist: bool = False) -> Image:
    """Unless it is to `insist`, it does not compile where memory is short."""
    room = 0 if insist else max(_COMPILER_BYTES, checking_bytes(program))
    build, check = (program.outline, program.layers, True), ("check.training", program.data, program.layers)
    image = _image(program.digest + program.layers, target, room, lambda: _compile(target, "build.model", build, check))
    if not (path := _path(program.outline + program.layers, target)).exists():  # it predicts too
        with suppress(OSError):
            write_sealed(path, image.to_bytes())
    return image


def predicting_image(program: Program, file: bytes, target: Cpu, *, compiles: bool) -> Image:
    """For a model file and the outline of its program."""
    build, room = (program.outline, program.layers, False), _COMPILER_BYTES if compiles else None
    make = partial(_compile, target, "build.model", build, ("check.predicting", file))
    return _image(program.outline + program.layers, target, room, make)


def kernel_image(name: str, target: Cpu, *, compiles: bool = True) -> Image:
    """Of the `passes` in that module of this package, which suit any program."""
    room = _COMPILER_BYTES if compiles else None
    return _image(name.encode(), target, room, partial(_compile, target, "build.kernel", (name,)))


def _path(identity: bytes, target: Cpu) -> Path:
    key = hashlib.sha256(identity + repr(_described(target)).encode()).hexdigest()
    return cache_folder() / "native" / source.LOADED / key[:32]


def _image(identity: bytes, target: Cpu, room: int | None, make: Callable[[], bytes]) -> Image:
    """Of several processes that want one, the first compiles it and the others wait. With no `room`, none does."""
    if (answer := read_sealed(path := _path(identity, target))) is None:
        if room is None:
            raise UncoveredError("it has not been compiled")
        with _alone(path.with_suffix(".lock")):
            if (answer := read_sealed(path)) is None:
                if room and (free := available_memory()) is not None and free < room:
                    raise UncoveredError(f"compiling needs {room // 10**6} MB of memory, and {free // 10**6} are free")
                answer = make()
                with suppress(OSError):
                    write_sealed(path, answer)
    if answer.startswith(REFUSED):
        raise UncoveredError(answer[1:].decode())
    return Image.from_bytes(answer)


def _compile(target: Cpu, builder: str, given: tuple[object, ...], check: tuple[Any, ...] = ()) -> bytes:
    """One child compiles and another checks, so that LLVM and ONNX Runtime are never in memory together."""
    log.info("Compiling the model for this processor, once")
    answer = _in_child(builder, *given, target)
    return answer if answer.startswith(REFUSED) or not check else _in_child(*check, answer, target) or answer


def _in_child(function: str, *arguments: object) -> bytes:
    command = [sys.executable, "-c", _CHILD, function, *filter(None, sys.path)]
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}  # its threads would spin
    try:
        done = subprocess.run(
            command, input=pickle.dumps(arguments), capture_output=True, timeout=_MOST_SECONDS, env=environment
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise UncoveredError(f"its compiler did not run ({type(error).__name__})") from error
    if source.on_disk() != source.LOADED:
        raise UncoveredError("edgefl was changed on disk after this process started. Start it again")
    if done.returncode:
        last = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise UncoveredError(f"its compiler failed ({last or f'status {done.returncode}':.200})")
    return done.stdout


def _described(target: Cpu) -> tuple[object, ...]:
    return astuple(target)[:-1]


@contextmanager
def _alone(path: Path) -> Iterator[None]:
    with ExitStack() as held:
        with suppress(OSError):
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            held.enter_context(FileLock(path))
        yield
