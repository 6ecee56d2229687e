"""Shares samples out among threads, for passes in which they need not meet."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise


def shared_out(work: Callable[[int, int, int], None], count: int, threads: int) -> None:
    """Call `work(thread, first, last)` for even shares."""
    own, *others = pairwise(count * thread // threads for thread in range(threads + 1))
    if not others:
        return work(0, *own)
    with ThreadPoolExecutor(len(others), thread_name_prefix="edgefl-engine") as pool:
        running = [pool.submit(work, thread, *share) for thread, share in enumerate(others, 1)]
        work(0, *own)
    for each in running:
        each.result()
    return None
