"""The kernels against Flower, NumPy and SciPy, how their costs grow, and the vector instructions in them.

Every comparison runs on one thread and on all, with the same limit for both sides, and first checks that both
sides give one answer. Flower's strategies have no setting for threads, and use one. Inputs are in memory before
the clock starts: bytes as they come off the wire for edgefl, and finished reply messages for Flower.
"""

import os
import platform
import re
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import numba
import numpy as np
from llvmlite.binding import get_host_cpu_name
from numpy.typing import NDArray
from scipy.spatial.distance import cdist
from threadpoolctl import threadpool_limits

import edgefl_kernels as kernels
from benchmarks.flower import Flower, flower_holding
from benchmarks.timing import Timer, median_seconds, print_table, timer
from edgefl.strategies.aggregation import Mean
from edgefl_device.codecs import CODECS
from edgefl_kernels import Quantized, _aggregation, _alignment, _divergence, _gram, _pairwise_emd, _robust

WEIGHTS = 1_000_000
HELD = 8  # updates that wait to be added together
TRIM = 0.2
THREADS = sorted({1, numba.config.NUMBA_NUM_THREADS})
POOL = ThreadPoolExecutor(max(THREADS))
RANDOM = np.random.default_rng(0)

Array = NDArray[Any]


@dataclass(frozen=True)
class Comparison:
    work: str
    peer: str
    ours: Timer
    theirs: Timer
    target: float | None
    repeats: int = 21


def draw_updates(count: int, size: int) -> list[bytes]:
    return [kernels.quantize(RANDOM.random(size, np.float32) - 0.5, 8).to_bytes() for _ in range(count)]


def parse(messages: Sequence[bytes], size: int) -> list[Quantized]:
    return [Quantized.from_bytes(message, 8, size) for message in messages]


def fold(messages: Sequence[bytes], size: int = WEIGHTS, held: int = HELD) -> Array:
    total = np.zeros(size)
    for start in range(0, len(messages), held):
        updates = parse(messages[start : start + held], size)
        kernels.accumulate_many(total, updates, [1 / len(messages)] * len(updates))
    return total


def fold_floats(messages: Sequence[bytes]) -> Array:
    """As the coordinator does, with each update's check."""
    mean, codec = Mean(), CODECS["float32"]
    for message in messages:
        mean.add(codec.decode(message, WEIGHTS), 1.0)
    return mean.result()


def median(messages: Sequence[bytes], size: int = WEIGHTS) -> Array:
    return kernels.median(parse(messages, size))


def trimmed_mean(messages: Sequence[bytes], size: int = WEIGHTS) -> Array:
    return kernels.trimmed_mean(parse(messages, size), TRIM)


def on_threads(work: Callable[[slice], object], count: int, threads: int) -> None:
    """Give a peer that has no threads of its own the same number as the kernels."""
    own, *others = (slice(*span) for span in pairwise(count * i // threads for i in range(threads + 1)))
    futures = [POOL.submit(work, span) for span in others]
    work(own)
    for future in futures:
        future.result()


def read_only(messages: Sequence[bytes], threads: int) -> None:
    on_threads(lambda span: [np.frombuffer(m, np.uint8).max() for m in messages[span]], len(messages), threads)


def numpy_fold(messages: Sequence[bytes], threads: int) -> Array:
    blocks = -(-WEIGHTS // 256)
    total = np.zeros(blocks * 256)

    def add(span: slice) -> None:
        values = np.zeros((span.stop - span.start, 256), np.float32)
        at = slice(span.start * 256, span.stop * 256)
        for message in messages:
            codes = np.frombuffer(message, np.int8, offset=4 * blocks)[at]
            values.ravel()[: codes.size] = codes
            values *= np.frombuffer(message, np.float32, blocks)[span, None] / len(messages)
            total[at] += values.ravel()

    on_threads(add, blocks, threads)
    return total[:WEIGHTS]


def numpy_herding(vectors: Array, count: int) -> Array:
    centred = vectors - vectors.mean(axis=0)
    costs, order = np.vecdot(centred, centred), np.empty(count, np.intp)
    for pick in range(count):
        order[pick] = best = costs.argmin()
        costs += 2 * (centred @ centred[best])
        costs[best] = np.inf
    return order


def scipy_emd(counts: Array, threads: int) -> Array:
    shares, out = counts / counts.sum(axis=1, keepdims=True), np.empty((len(counts), len(counts)))
    on_threads(lambda span: cdist(shares[span], shares, "cityblock", out=out[span]), len(counts), threads)
    return out


def agreeing(ours: Callable[[], Array], theirs: Callable[[], Array]) -> tuple[Timer, Timer]:
    np.testing.assert_allclose(ours(), theirs(), atol=1e-6)
    return timer(ours), timer(theirs)


def against_flower(ours: Callable[[], Array], flower: Flower, strategy: str, layers: int) -> tuple[Timer, Timer]:
    flower.aggregate(strategy, layers)
    np.testing.assert_allclose(ours(), flower.result(), atol=1e-6)
    return timer(ours), partial(flower.aggregate, strategy, layers)


def then_rest(run: Timer) -> float:
    seconds = run()
    time.sleep(0.15)  # OpenBLAS's threads spin for a while after their work, on the cores that the next turn needs
    return seconds


def comparisons(messages: Sequence[bytes], flower: Flower, threads: int) -> Iterator[Comparison]:
    # Flower gets the layout that it is fastest on: one array for the mean, ten for the others.
    work, ours = f"Mean of 100 int8 updates of 1M weights, {HELD} at a time", partial(fold, messages)
    yield Comparison(work, "Flower FedAvg", *against_flower(ours, flower, "mean", 1), target=6, repeats=11)
    yield Comparison(work, "only reading the bytes", timer(ours), timer(partial(read_only, messages, threads)), 1 / 2)
    yield Comparison(work, "NumPy, streaming", *agreeing(ours, partial(numpy_fold, messages, threads)), None, 7)
    plain = [kernels.dequantize(update).tobytes() for update in parse(messages, WEIGHTS)]
    timers = against_flower(partial(fold_floats, plain), flower, "mean", 1)
    yield Comparison("The same as float32", "Flower FedAvg", *timers, target=2, repeats=11)
    singly = against_flower(partial(fold, messages, held=1), flower, "mean", 1)
    yield Comparison("The same, one at a time", "Flower FedAvg", *singly, target=None, repeats=5)

    timers = against_flower(partial(median, messages), flower, "median", 10)
    yield Comparison("Median of those", "Flower FedMedian", *timers, target=5, repeats=3)
    timers = against_flower(partial(trimmed_mean, messages), flower, "trimmed", 10)
    yield Comparison("Trimmed mean of those", "Flower FedTrimmedAvg", *timers, target=5, repeats=3)

    vectors = RANDOM.standard_normal((120, 100_000), np.float32)
    herd, by_numpy = agreeing(partial(kernels.herding_order, vectors, 60), partial(numpy_herding, vectors, 60))
    work = "Herding 60 of 120 vectors of 100,000"
    yield Comparison(work, "NumPy, a product a pick", herd, partial(then_rest, by_numpy), target=6, repeats=11)

    counts = RANDOM.integers(1, 100, (2000, 10))
    timers = agreeing(partial(kernels.pairwise_label_emd, counts), partial(scipy_emd, counts, threads))
    yield Comparison("Label EMD of all pairs of 2,000 devices, 10 classes", "SciPy cdist", *timers, target=2)


def comparison_rows(messages: Sequence[bytes]) -> Iterator[list[str]]:
    with flower_holding(np.stack([kernels.dequantize(update) for update in parse(messages, WEIGHTS)])) as flower:
        for threads in THREADS:
            numba.config.NUMBA_NUM_THREADS = threads
            with threadpool_limits(threads):
                for case in comparisons(messages, flower, threads):
                    ours, theirs = median_seconds([case.ours, case.theirs], case.repeats)
                    row = [case.work, case.peer, str(threads), f"{ours * 1e3:.1f}", f"{theirs * 1e3:.1f}"]
                    yield [*row, *verdict(theirs / ours, case.target)]


def verdict(ratio: float, target: float | None) -> tuple[str, str]:
    if target is None:
        return f"{ratio:.1f}×", ""
    outcome = "met" if ratio >= target else "missed"
    if target < 1:
        return f"{1 / ratio:.1f}× as long", f"within {1 / target:g}×, {outcome}"
    return f"{ratio:.1f}×", f"{target:g}×, {outcome}"


def growth_rows(messages: Sequence[bytes]) -> Iterator[list[str]]:
    def row(work: str, change: str, base: Callable[[], object], grown: Callable[[], object]) -> list[str]:
        before, after = median_seconds([timer(base), timer(grown)], 3)
        return [work, change, f"{before * 1e3:.1f}", f"{after * 1e3:.1f}", f"{after / before:.1f}×"]

    for change, count, size in (("weights", 100, 10 * WEIGHTS), ("updates", 1000, WEIGHTS)):
        more = draw_updates(count, size)
        for work, rule in (("Mean", fold), ("Median", median), ("Trimmed mean", trimmed_mean)):
            yield row(work, change, partial(rule, messages), partial(rule, more, size))
        del more

    def herding(count: int, width: int) -> Callable[[], object]:
        return partial(kernels.herding_order, RANDOM.random((count, width), np.float32), count // 2)

    def all_pairs(devices: int, classes: int) -> Callable[[], object]:
        return partial(kernels.pairwise_label_emd, RANDOM.integers(1, 100, (devices, classes)))

    yield row("Herding", "weights", herding(120, 100_000), herding(120, 1_000_000))
    yield row("Herding", "vectors and picks", herding(120, 100_000), herding(1200, 100_000))
    yield row("Label EMD of all pairs", "classes", all_pairs(2000, 10), all_pairs(2000, 100))
    yield row("Label EMD of all pairs", "pairs (6,325 devices)", all_pairs(2000, 10), all_pairs(6325, 10))


def instruction_rows() -> Iterator[list[str]]:
    packed = re.compile(
        r"^\s*(v?(?:fmadd\d+|add|sub|mul|min|max)p[sd])\s.*%([xyz]mm)"  # x86
        r"|^\s*(fmla|fadd|fsub|fmul|fabd|fminnm|fmaxnm)\s+(v|z)\d+\.",  # Arm
        re.MULTILINE,
    )
    registers = {"xmm": "128-bit SSE", "v": "128-bit NEON", "ymm": "256-bit AVX", "zmm": "512-bit AVX", "z": "SVE"}
    for work, loop in {
        "Mean": _aggregation.add_blocks,
        "Norm": _aggregation.sum_squares,
        "Median, trimmed mean": _robust.average_strips,
        "Herding": _gram.add_products,
        "EMD": _pairwise_emd.l1_rows,
        "Weight divergence": _divergence.relative_distance,
        "Prototype alignment": _alignment.repel,
    }.items():
        found = [tuple(filter(None, groups)) for groups in packed.findall(loop.assembly())]
        widest = max((register for _, register in found), key=list(registers).index, default="")
        names = sorted({re.sub(r"\d+", "", name) for name, register in found if register == widest})
        yield [work, registers.get(widest, "none"), ", ".join(names)]


def main() -> None:
    print(f"{platform.machine()} ({get_host_cpu_name()}), {os.cpu_count()} cores, Numba {numba.__version__}\n")
    messages = draw_updates(100, WEIGHTS)
    print_table(["Work", "Peer", "Threads", "edgefl, ms", "Peer, ms", "Ratio", "Cpu"], comparison_rows(messages))
    print_table([f"Work, {max(THREADS)} threads", "Ten times the", "ms", "Then, ms", "Growth"], growth_rows(messages))
    print_table(["Kernel", "Widest vectors", "Arithmetic on them"], instruction_rows())


if __name__ == "__main__":
    main()
