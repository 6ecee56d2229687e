"""The loops that Python calls. Every thread runs the same one, on its own frame and its share of each batch."""

import math

from edgefl_kernels.training import frame as slots
from edgefl_kernels.training.kernels.intrinsics import root
from edgefl_kernels.training.kernels.language import LANES, Function, Integers, native
from edgefl_kernels.training.kernels.optimizers import pour, squares, step
from edgefl_kernels.training.kernels.system import doubles_at, invoke, meet, vectors_at


@native
def _piece(frame: Integers, work: Function, first: int, count: int) -> None:
    frame[slots.X] = frame[slots.ALL_X] + first * frame[slots.X_BYTES]
    frame[slots.EXTRAS] = frame[slots.ALL_EXTRAS] + 4 * first * frame[slots.EXTRA_SIZE]
    frame[slots.COUNT] = count
    invoke(work, frame)


@native
def _share(frame: Integers, work: Function, start: int, count: int) -> None:
    """This thread's part of some samples, in pieces of about equal size."""
    thread, threads, piece = frame[slots.THREAD], frame[slots.THREADS], frame[slots.PIECE]
    first = count * thread // threads
    count = count * (thread + 1) // threads - first
    frame[slots.SAMPLES] = frame[slots.BATCH] + 4 * (thread * piece if piece else first) * frame[slots.SAMPLE_SIZE]
    frame[slots.PASSING] = frame[slots.SAMPLES]
    pieces = (count + piece - 1) // piece if piece else 1
    for n in range(pieces):
        _piece(frame, work, start + first + count * n // pieces, count * (n + 1) // pieces - count * n // pieces)


@native
def in_pieces(frame: Integers, stage: Function, piece: int) -> None:
    """Take the samples in hand through a stage a few at a time, so that each stays in the cache from layer to layer."""
    samples, x, extras, count = frame[slots.SAMPLES], frame[slots.X], frame[slots.EXTRAS], frame[slots.COUNT]
    for first in range(0, count, piece):
        frame[slots.SAMPLES] = samples + 4 * first * frame[slots.SAMPLE_SIZE]
        frame[slots.X] = x + first * frame[slots.X_BYTES]
        frame[slots.EXTRAS] = extras + 4 * first * frame[slots.EXTRA_SIZE]
        frame[slots.COUNT] = min(piece, count - first)
        invoke(stage, frame)
    frame[slots.SAMPLES], frame[slots.X], frame[slots.EXTRAS], frame[slots.COUNT] = samples, x, extras, count


@native
def _update(frame: Integers) -> None:
    """Sum the threads' gradients, clip the sum and step, each thread on its range of the weights."""
    thread, threads, size = frame[slots.THREAD], frame[slots.THREADS], frame[slots.WEIGHT_SIZE]
    first, last = size // LANES * thread // threads, size // LANES * (thread + 1) // threads
    gradient, clip = vectors_at(frame[slots.GRADIENT]), doubles_at(frame[slots.RATES])[slots.CLIP]
    meet(frame)
    for other in range(threads):
        if other != thread:
            pour(gradient, vectors_at(frame[slots.GRADIENT] + 4 * size * (other - thread)), 1.0, first, last)
    total = 0.0
    if clip:
        parts = doubles_at(frame[slots.MEETING] + 8)
        parts[thread] = squares(gradient, first, last)
        meet(frame)
        for other in range(threads):
            total += parts[other]
    step(frame, gradient, clip / root(total) if total > clip * clip else 1.0, first, last)
    meet(frame)


@native
def train(frame: Integers, prepare: Function, gradient: Function, finish: Function) -> None:
    """A step for each batch of the rows. A BATCH_SIZE of 0 makes them part of a batch of TOTAL, and takes no step."""
    rows, size, total = frame[slots.ROWS], frame[slots.BATCH_SIZE], frame[slots.TOTAL]
    for start in range(0, rows, size or rows):
        count = min(size or rows, rows - start)
        frame[slots.TOTAL] = total or count
        invoke(prepare, frame)
        _share(frame, gradient, start, count)
        if size:
            invoke(finish, frame)
            _update(frame)


@native
def clipped_sum(frame: Integers, prepare: Function, gradient: Function, finish: Function) -> None:
    """Adds each sample's clipped gradient to this thread's FIRST_MOMENT."""
    rows, thread, threads = frame[slots.ROWS], frame[slots.THREAD], frame[slots.THREADS]
    own, size = vectors_at(frame[slots.GRADIENT]), frame[slots.WEIGHT_SIZE] // LANES
    clip = doubles_at(frame[slots.RATES])[slots.CLIP]
    frame[slots.SAMPLES], frame[slots.TOTAL] = frame[slots.BATCH] + 4 * thread * frame[slots.SAMPLE_SIZE], 1
    invoke(prepare, frame)
    for row in range(rows * thread // threads, rows * (thread + 1) // threads):
        _piece(frame, gradient, row, 1)
        invoke(finish, frame)
        norm = root(squares(own, 0, size))
        pour(vectors_at(frame[slots.FIRST_MOMENT]), own, clip / max(norm, clip) if norm < math.inf else 0.0, 0, size)


@native
def evaluate(frame: Integers, forward: Function) -> None:
    _share(frame, forward, 0, frame[slots.ROWS])
