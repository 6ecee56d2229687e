"""Features of windows of [channels, time]."""

import math
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from edgefl.compiler.graph import BATCH, Value
from edgefl.features.builder import Builder
from edgefl.features.filters import add_filters
from edgefl.features.tables import add_layer, add_plain
from edgefl_device.objectives.distance import LEVEL, POWER, SPREAD
from edgefl_device.program.filters import GROUP_FEATURES, TAPS
from edgefl_device.support.traits import Traits

_STRETCHES = 4
_SOUND = 2048  # time steps from which a window also gets a spectrogram
_FILTERS_OF_NUMBERS = 0.25  # of the features; trends matter more to a number than shapes do
_STILL = 1e-12  # the power of a signal that does not move
_BANDS, _DETECTOR_BANDS, _MOST_LAGS = 32, 16, 4


def add_signals(builder: Builder, signals: Value, features: int, traits: Traits) -> None:
    _, channels, length = signals.shape
    room, edges, with_last = stretches(channels, length, features, traits)
    sources = [builder.flat(builder.times(signals, stretch_means(length, edges)))]
    if with_last:
        sources.append(builder.flat(builder.part(signals, length - 1, length)))
    plain = add_plain(builder, builder.joined(sources), max(room, 1))
    sources = sources if plain.shape[1] == sum(source.shape[1] for source in sources) else [plain]

    left = features - builder.width
    share = 0 if length < TAPS else 1 if traits.has_classes else _FILTERS_OF_NUMBERS
    filtered = int(left * share) // GROUP_FEATURES * GROUP_FEATURES
    if share < 1 or not filtered:  # bounded units, or a trend past all that were seen would run away
        add_layer(builder, sources, left - filtered, "Tanh")
    spectral = filtered // 2 // GROUP_FEATURES * GROUP_FEATURES if length >= _SOUND else 0
    add_filters(builder, "filters", signals, filtered - spectral)
    if spectral:
        levels = builder.op("Log", builder.op("Add", _spectrogram(builder, signals, _BANDS), 1e-5))
        add_filters(builder, "spectrogram", builder.op("Div", builder.op("Add", levels, 5), 3), spectral)


def stretches(channels: int, length: int, features: int, traits: Traits) -> tuple[int, list[int], bool]:
    """The room for plain features, the edges of the stretches whose means they are, and whether last values follow."""
    room = features // (8 if traits.has_classes and length >= TAPS else 3)
    count = max(1, min(length, room // channels))
    edges = _recent_edges(length, count) if traits.looks_ahead else even_edges(length, min(count, _STRETCHES))
    return room, edges, traits.has_answers and len(edges) <= length and 2 * channels <= room


def detector_lags(length: int) -> list[int]:
    return [int(lag) for lag in np.unique(np.geomspace(1, max(length // 4, 1), _MOST_LAGS).astype(int))]


def add_channel_statistics(builder: Builder, signals: Value, features: int) -> None:
    """For a detector. Each block has whole rows of one value for each channel, so that an alarm can name its cause.

    Levels, spreads and peaks have no bound, as a gross fault needs. Powers are logarithms, which show a stuck value.
    """
    op, (_, channels, length) = builder.op, signals.shape
    builder.blocks[LEVEL] = builder.reduce("Mean", builder.part(signals, 2 * length // 3, length))
    centred, rows = op("Sub", signals, builder.reduce("Mean", signals, keep=True)), features // channels
    lags = detector_lags(length)
    changes = [op("Sub", builder.part(signals, lag, length), builder.part(signals, 0, length - lag)) for lag in lags]
    powers = [builder.reduce("Mean", op("Mul", change, change)) for change in changes]
    spreads = [op("Sqrt", power) for power in (builder.reduce("Mean", op("Mul", centred, centred)), powers[0])]
    wide = rows < 5 + len(powers)
    builder.blocks[SPREAD] = builder.joined(spreads[:1] if wide else spreads)
    if length > 2 and not wide:  # a spike is both far out and sharp
        bends = op("Sub", builder.part(changes[0], 1, length - 1), builder.part(changes[0], 0, length - 2))
        builder.blocks["peak"] = builder.joined([builder.reduce("Max", op("Abs", each)) for each in (centred, bends)])
    builder.blocks[POWER] = op("Log", op("Add", builder.joined(powers[:1] if wide else powers), _STILL))
    if length >= _SOUND // 8 and builder.width + channels * _DETECTOR_BANDS <= features:
        bands = builder.reduce("Mean", _spectrogram(builder, signals, _DETECTOR_BANDS))
        by_band = builder.turned(builder.graph.reshape(bands, (BATCH, channels, _DETECTOR_BANDS)), 0, 2, 1)
        builder.blocks["spectrum"] = op("Log", op("Add", builder.flat(by_band), 1e-9))


def stretch_means(length: int, edges: list[int]) -> NDArray[np.float64]:
    """[length, stretches], to multiply by."""
    matrix = np.zeros((length, len(edges) - 1))
    for column, (start, end) in enumerate(pairwise(edges)):
        matrix[start:end, column] = 1 / (end - start)
    return matrix


def even_edges(length: int, count: int) -> list[int]:
    return [length * edge // count for edge in range(count + 1)]


def _recent_edges(length: int, count: int) -> list[int]:
    """The last steps singly, and earlier ones in ever longer stretches."""
    backs = np.maximum(np.geomspace(1, length, count).round(), np.arange(1, count + 1)).astype(int)
    return [0, *(length - backs[-2::-1]).tolist(), length]


def _spectrogram(builder: Builder, signals: Value, bands: int) -> Value:
    """[samples, channels × bands, frames]: the power in bands that widen with their frequency, as mel bands do."""
    graph, (_, channels, length) = builder.graph, signals.shape
    frame = min(max(2 ** round(math.log2(length / 32)), 128), 512)
    bins, window, frames = frame // 2 + 1, np.hanning(frame + 1)[:-1], (length - frame) // (frame // 2) + 1
    turns = 2 * np.pi * np.outer(np.arange(bins), np.arange(frame)) / frame
    waves = np.concatenate([np.cos(turns), np.sin(turns)]) * window / np.linalg.norm(window)
    centres = (np.geomspace(1, 7, bands + 2) - 1) / 6 * (bins - 1)
    triangles = np.stack([np.interp(np.arange(bins), centres[at : at + 3], [0, 1, 0]) for at in range(bands)])
    triangles /= triangles.sum(axis=1, keepdims=True)
    parts = graph.add(
        "Conv",
        graph.reshape(signals, (BATCH * channels, 1, length)),
        builder.constant("spectrogram.waves", waves[:, None]),
        shape=(BATCH * channels, 2 * bins, frames),
        strides=[frame // 2],
    )
    squares = graph.add("Mul", parts, parts, shape=parts.shape)
    summed = builder.constant("spectrogram.bands", np.tile(triangles, 2)[..., None])
    power = graph.add("Conv", squares, summed, shape=(BATCH * channels, bands, frames))
    return graph.reshape(power, (BATCH, channels * bands, frames))
