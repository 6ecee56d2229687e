"""Spreads a kernel over cores.

Kernels release the GIL, so Python's threads do. Numba's own thread pools are avoided: its OpenMP pool aborts a
forked child and shares a runtime with torch, and its fallback pool aborts when two threads call it at once.
"""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from itertools import pairwise

import numba

# Less arithmetic than this is done before another thread has woken up.
_OPERATIONS_PER_THREAD = 1_000_000
_PIECES_PER_THREAD = 4


def in_parallel(work: Callable[[int, int], None], count: int, operations: int) -> None:
    """Call `work(start, stop)` on ranges that cover `count` independent items, which cost `operations` in all."""
    threads = max(1, min(_thread_limit(), count, operations // _OPERATIONS_PER_THREAD))
    if threads == 1:
        work(0, count)
        return
    # Threads take ranges as they come free, so a core that is busy elsewhere holds up little.
    pieces = min(count, _PIECES_PER_THREAD * threads)
    spans = iter(list(pairwise(count * piece // pieces for piece in range(pieces + 1))))

    def drain() -> None:
        for span in spans:
            work(*span)

    futures = [_pool().submit(drain) for _ in range(threads - 1)]
    try:
        drain()
    finally:
        started = [future for future in futures if not future.cancel()]
        wait(started)
    for future in started:
        future.result()


def _thread_limit() -> int:
    return int(numba.config.NUMBA_NUM_THREADS)  # type: ignore[attr-defined]


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(_thread_limit(), thread_name_prefix="edgefl-kernel")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)  # a child inherits the pool, but not its threads
