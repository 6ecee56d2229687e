"""What a device puts into a masked sum: vectors that add up across devices, and then integers.

A vector has one step for all of its values. Where those differ widely in size, the coordinator first gives each a unit.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from edgefl_broker.errors import ProtocolError, TellableError
from edgefl_broker.protocol.replies import Reply, Section
from edgefl_broker.protocol.tasks import Kind, Option
from edgefl_device.objectives.feature_sums import Doubles, FeatureSums, bands
from edgefl_device.privacy import ring
from edgefl_device.privacy.steps import Form, Upload
from edgefl_device.support.payloads import section_array
from edgefl_device.tasks.assignment import Assignment

_MOST_EXPONENT = 120
_AT_ONCE = 1 << 16
_OF_UPDATES = (Section.UPDATE, Section.BUFFERS, Section.CONTROL_CHANGE)
# All else of a summed task's reply is kept back.
OPEN = (Section.NOTE, Section.CLASSES, Section.ALL_SUMS, Section.HELD_BACK, Section.NOTHING_NEW, Section.WHOLE_NOISE)

Vectors = Sequence[NDArray[Any]]


class Contribution(NamedTuple):
    vectors: Vectors
    exponents: list[int]  # of the largest value of each vector, and then of whatever is to have a unit


def contribution(reply: Reply, work: Assignment) -> Contribution:
    kind, sizes = work.task.kind, np.zeros(0)
    if kind is Kind.FEATURE_SUMS:
        vectors, sizes = _of_feature_sums(reply)
    elif kind is Kind.DESCRIBE:
        vectors = _of_description(reply, work)
        sizes = np.abs(vectors[0])
    elif kind is Kind.EVALUATE:
        counts = (section_array(reply, tag, None, "<u4") for tag in (Section.LABEL_COUNTS, Section.CORRECT))
        vectors = [np.concatenate([*counts], dtype=np.float64)]
    elif Section.UPDATE in reply.sections:
        vectors = [np.frombuffer(reply.sections.get(tag, b""), "<f4") for tag in _OF_UPDATES]
    else:
        vectors = [_of_class_statistics(reply, work.program.outputs, work.program.feature_width)]
    return Contribution(vectors, [*map(_exponent_of, map(_largest_of, vectors)), *map(_exponent_of, sizes.tolist())])


def _of_description(reply: Reply, work: Assignment) -> list[NDArray[Any]]:
    """How many samples its channel sums are of, those sums, the target sums and the label counts; 0 if it has none."""
    channels, outputs, pieces = work.parts.train.shape[0], len(work.classes), []
    for option, tag, size, dtype in (
        (Option.CHANNEL_SUMS, Section.CHANNEL_SUMS, 2 * channels, "<f8"),
        (Option.TARGET_SUMS, Section.TARGET_SUMS, 3 * outputs, "<f8"),
        (Option.LABEL_COUNTS, Section.LABEL_COUNTS, outputs, "<u4"),
    ):
        if option in work.task.options:
            pieces.append(np.frombuffer(reply.sections[tag], dtype) if tag in reply.sections else np.zeros(size))
    return [np.concatenate([[reply.samples * (Section.CHANNEL_SUMS in reply.sections)], *pieces], dtype=np.float64)]


def _of_class_statistics(reply: Reply, classes: int, width: int) -> Doubles:
    """Counts, sums and products."""
    held = section_array(reply, Section.HELD_CLASSES, None, "<u4")
    counts, means = np.zeros(classes), np.zeros((classes, width))
    counts[held], means[held] = 1, section_array(reply, Section.CLASS_MEANS, (len(held), width))
    if Section.LABEL_COUNTS in reply.sections:
        counts[:] = section_array(reply, Section.LABEL_COUNTS, counts.shape, "<u4")
    sums, products = counts[:, None] * means, np.zeros(0)
    if Section.FEATURE_SCATTER in reply.sections:
        products = section_array(reply, Section.FEATURE_SCATTER, None) + (means.T @ sums)[np.triu_indices(width)]
    return np.concatenate([counts, sums.ravel(), products])


def _of_feature_sums(reply: Reply) -> tuple[list[NDArray[Any]], Doubles]:
    """The rest of both sums, and then their two triangles. A feature's size is the root of its sum of squares."""
    total = reply.sections[Section.FEATURE_SUMS]
    both = [FeatureSums.from_bytes(data) for data in (total, reply.sections.get(Section.TRAINING_SUMS, total))]
    squares = np.max([one.count * (np.abs(one.variances()) + np.square(one.mean)) for one in both], axis=0)
    return [np.concatenate([one.without_scatter() for one in both]), *(one.scatter for one in both)], np.sqrt(squares)


def integers(vectors: Vectors, step: Upload, seed: int) -> list[NDArray[Any]]:
    """As the ring holds them."""
    if len(vectors) != len(step.scales):
        raise ProtocolError("it holds no such update for this sum")
    scaled = enumerate(step.scales)
    return [_rounded(_in_units(vectors, index, step), len(vectors[index]), *scale, seed) for index, scale in scaled]


def _in_units(vectors: Vectors, index: int, step: Upload) -> Iterable[NDArray[Any]]:
    """In pieces."""
    vector, units = vectors[index], np.array(step.units)
    if step.form is Form.PLAIN or (step.form is Form.TRIANGLES and not index):
        return (vector[start : start + _AT_ONCE] for start in range(0, len(vector), _AT_ONCE))
    if len(vector) != (len(units) if step.form is Form.VALUES else len(units) * (len(units) + 1) // 2):
        raise ProtocolError("the units of the masked sum do not fit its update")
    if step.form is Form.VALUES:
        return [vector / units]
    rest = np.split(vectors[0], 2)[index - 1]  # products about each device's own mean would not add up
    return _about_zero(vector, rest[1 : 1 + len(units)], max(rest[0], 1), units)


def _about_zero(scatter: NDArray[Any], total: Doubles, count: float, units: Doubles) -> Iterator[Doubles]:
    inverses = 1 / units
    for rows, span, lower in bands(len(units)):
        products = np.einsum("i,j", total[rows] / count, total[: rows.stop])[lower]  # faster than np.outer
        products += scatter[span]
        products *= np.einsum("i,j", inverses[rows], inverses[: rows.stop])[lower]
        yield products


def _exponent_of(size: float) -> int:
    """It is smaller than 2 to this power. From these the coordinator picks steps that clip nothing."""
    if not size < 2.0**_MOST_EXPONENT:
        raise TellableError("its result holds NaN, infinity or a number too large to be real")
    return max(math.frexp(size)[1], -_MOST_EXPONENT) if size else -_MOST_EXPONENT


def _rounded(pieces: Iterable[NDArray[Any]], size: int, width: int, factor: float, seed: int) -> NDArray[Any]:
    """Up or down at random, so that small values are right on average. This hides nothing, so it follows the seed."""
    words, random, end = np.empty(size, ring.WORDS[width]), np.random.default_rng(seed), 0
    for piece in pieces:
        if _largest_of(scaled := np.multiply(piece, factor, dtype=np.float64)) >= ring.largest(width):
            raise ProtocolError("its update would overflow the masked sum")
        scaled += random.random(len(scaled))
        words.view(f"<i{words.itemsize}")[end : (end := end + len(piece))] = np.floor(scaled, out=scaled)
    return words


def _largest_of(vector: NDArray[Any]) -> float:
    return float(np.maximum(vector.max(initial=0), -vector.min(initial=0)))
