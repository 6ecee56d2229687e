"""Compiles a loop on its first call, and survives a cache that is damaged or cannot be written."""

import hashlib
import logging
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, Generic, ParamSpec, TypeVar, cast

import numba
from numba.core import types

P = ParamSpec("P")
R = TypeVar("R")

INT = types.intp
FLOAT = types.float64

_compiling = threading.Lock()


def reads(dtype: str, ndim: int = 1) -> types.Type:
    """A contiguous array argument, which may be read-only."""
    return types.Array(getattr(types, dtype), ndim, "C", readonly=True)


def writes(dtype: str, ndim: int = 1) -> types.Type:
    return types.Array(getattr(types, dtype), ndim, "C")


class Kernel(Generic[P, R]):
    """A loop with one signature. It checks no bounds, so its caller checks every length."""

    def __init__(self, loop: Callable[P, R], arguments: tuple[types.Type, ...], fastmath: set[str]) -> None:
        self._loop = loop
        self._arguments = arguments
        self._fastmath = fastmath
        self._compiled: Callable[P, R] | None = None

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        if self._compiled is None:
            with _compiling:
                self._compiled = self._compiled or self._load()
        return self._compiled(*args, **kwargs)

    def assembly(self) -> str:
        """The machine code for this processor. Numba cannot show cached code, so this compiles afresh."""
        return str(self._compile(cached=False).inspect_asm(self._arguments))

    def _load(self) -> Any:
        # Numba watches only the loop's own file, and would keep old code for a helper that an upgrade changed.
        self._loop.__qualname__ = f"{self._loop.__name__}_{_source_digest()}"
        try:
            return self._compile(cached=True)
        except Exception as error:  # unpickling a damaged file can raise anything
            logging.getLogger("edgefl").info("Numba's cache of %s is unusable: %r", self._loop.__name__, error)
        with suppress(OSError, RuntimeError):  # the disk is full, or no folder is writable
            self._dispatcher(cached=True).recompile()  # empties this loop's cache
            return self._compile(cached=True)
        return self._compile(cached=False)

    def _compile(self, *, cached: bool) -> Any:
        dispatcher = self._dispatcher(cached=cached)
        dispatcher.compile(self._arguments)
        dispatcher.disable_compile()
        return dispatcher

    def _dispatcher(self, *, cached: bool) -> Any:
        return numba.njit(cache=cached, nogil=True, error_model="numpy", fastmath=self._fastmath)(self._loop)


def kernel(*arguments: types.Type, fastmath: tuple[str, ...] = ()) -> Callable[[Callable[P, R]], Kernel[P, R]]:
    """Make a loop a `Kernel`. `fastmath` names the LLVM flags that it may be optimised under."""
    return lambda loop: Kernel(loop, arguments, set(fastmath))


def helper(function: Callable[P, R]) -> Callable[P, R]:
    """A function for kernels to call. It becomes part of each, under that kernel's flags."""
    return cast("Callable[P, R]", numba.njit(inline="always")(function))


@cache
def _source_digest() -> str:
    sources = sorted(Path(__file__).parent.glob("*.py"))
    return hashlib.sha256(b"".join(source.read_bytes() for source in sources)).hexdigest()[:8]
