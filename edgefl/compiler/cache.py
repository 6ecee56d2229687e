"""Checked programs, kept on disk. Losing the cache, or any part of it, only costs time."""

import hashlib
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path

import torch

from edgefl.compiler.tape import Tape
from edgefl_device.program import Program
from edgefl_device.program.compiled import FORMAT
from edgefl_device.support.places import cache_folder
from edgefl_kernels.training.machine import read_sealed, write_sealed


def cache_path(tapes: Iterable[Tape], description: object) -> Path:
    """Keyed on the operators that the model ran, so an edit to its code that changes nothing costs nothing."""
    key = hashlib.sha256(_compiler_version() + repr(description).encode())
    for tape in tapes:
        key.update(repr((tape.inputs, tape.calls, tape.outputs)).encode())
        for literal in tape.literals.values():
            key.update(repr(literal.tolist()).encode())
    return cache_folder() / "programs" / key.hexdigest()[:32]


def load(path: Path) -> Program | None:
    return Program.from_bytes(entry) if (entry := read_sealed(path)) else None


def store(path: Path, program: Program) -> None:
    with suppress(OSError):
        write_sealed(path, program.data)


@cache
def _compiler_version() -> bytes:
    sources = [path.read_bytes() for path in sorted(Path(__file__).parent.rglob("*.py"))]
    return hashlib.sha256(b"".join([f"{FORMAT} {torch.__version__}".encode(), *sources])).digest()
