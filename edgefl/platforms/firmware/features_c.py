"""graphs.c for ridge: the tables from which frozen.c makes a program's features in whole numbers, and its filters."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from edgefl.features.signals import detector_lags, stretches
from edgefl.fleet.boards import FEATURE_UNIT
from edgefl.fleet.model import Model
from edgefl.platforms.firmware.graphs_c import GraphCode
from edgefl.platforms.firmware.literals import c_array, c_list
from edgefl_device.objectives.distance import LEVEL, POWER, SPREAD
from edgefl_device.program import Program
from edgefl_device.program.filters import LEAST_POWER, MOST_INPUTS, TAPS, TIE, Filters, draw
from edgefl_device.support.traits import Traits

_MACROS = "STRETCHES WITH_LAST MIXED LAYERS SQUASHES MOST_INPUTS GROUPS MARGIN LAGS SPREADS PEAKS BLOCKS REACH"
NO_FEATURES = dict.fromkeys(_MACROS.split(), 0)

_LEVEL = 1 << 14  # the whole number that stands for 1
_LARGEST_FEATURE, _FURTHEST = (1 << 14) - 8, 512  # in deviations; the first leaves room for a bias
_MOST_GAIN = 2 * 21 * MOST_INPUTS  # of a filter with whole taps, on differences
_SQUARED_TAPS = 60
_BLOCKS = {"plain", "layer", "filters", LEVEL, SPREAD, "peak", POWER}


def covers(program: Program) -> bool:
    """Not pictures, spectra or an encoder."""
    return program.spans.keys() <= _BLOCKS and not program.constant("filters.weight")


def feature_code(model: Model, features: int, traits: Traits) -> GraphCode:
    """`features` is the number that the program was asked for."""
    program, tensors = model.program, model.tensors()
    channels, values, sizes = program.shape[0], math.prod(program.shape), dict(program.blocks)
    length = values // channels
    edges, with_last, is_window = list(range(length + 1)), False, len(program.shape) == 2 and length > 1
    if is_window:
        _, edges, with_last = stretches(channels, length, features, traits)
    lags = detector_lags(length)[: sizes.get(POWER, 0) // channels]
    names = [name for name in ("plain", "layer0", "layer1") if f"{name}.weight" in tensors]
    layers = {name: np.rint(tensors[f"{name}.weight"].T * _LEVEL).astype(np.int64) for name in names}
    filters = draw(program.banks[0]) if program.banks else None
    margin = TAPS // 2 * int(filters.dilations[filters.padded].max()) if filters else 0

    tables, records = [], []
    for name, weights in layers.items():
        biases = tensors.get(f"{name}.bias")
        tables.append(f"static const int16_t {name}_weights[] = {c_array(weights)};")
        if biases is not None:
            whole = np.rint(biases * FEATURE_UNIT).astype(int)
            tables.append(f"static const int32_t {name}_biases[] = {c_array(whole)};")
        first, most = layers["layer0"].shape[1] if name == "layer1" else 0, (2**31 - 1) // _gain(weights)
        fields = f"{name}_weights", "NULL" if biases is None else f"{name}_biases", most, first, *weights.shape[::-1]
        records.append("{" + ", ".join(map(str, fields)) + "}")
    groups = list(_groups(filters, length, margin)) if filters else []
    definitions: dict[str, Sequence[object]] = {
        "uint16_t efl_edges": edges,
        "uint16_t efl_lags": lags,
        "uint16_t efl_blocks": list(sizes.values()),
        "efl_layer efl_layers": records or ["{0}"],
        "efl_group efl_groups": [record for _, record in groups] or ["{0}"],
    }
    parts = [*tables, *(function for function, _ in groups)]
    parts += [f"const {name}[] = {c_list(items)};" for name, items in definitions.items()]
    macros = {
        "STRETCHES": len(edges) - 1,
        "WITH_LAST": int(with_last),
        "MIXED": int("plain" in layers),
        "LAYERS": len(layers.keys() - {"plain"}),
        "SQUASHES": int(is_window),
        "MOST_INPUTS": max((weights.shape[1] for weights in layers.values()), default=0),
        "GROUPS": len(groups),
        "MARGIN": margin,
        "LAGS": len(lags),
        "SPREADS": sizes.get(SPREAD, 0) // channels,
        "PEAKS": int("peak" in sizes),
        "BLOCKS": len(sizes),
        "REACH": _reach(layers, length if filters else 1),
    }
    staged = (MOST_INPUTS * (length + margin) + margin) * bool(filters)
    words = values + 7 * channels + staged + 2 * macros["MOST_INPUTS"] + 2 * program.feature_width
    source = '/* Written by `edgefl firmware`. */\n#include "frozen.h"\n\n' + "\n\n".join(parts) + "\n"
    return GraphCode(source, 4 * words, macros)


def _gain(weights: NDArray[np.int64]) -> int:
    return int(np.abs(weights).sum(axis=1).max())


def _reach(layers: dict[str, NDArray[np.int64]], steps: int) -> int:
    """The deviations from the mean within which no feature passes 2^30, and no filter's summed squares 2^64."""
    gains = {name: _gain(weights) / _LEVEL for name, weights in layers.items()}
    gain = gains.pop("plain", 1) * max(gains.values(), default=1)
    return int(min(_FURTHEST, _LARGEST_FEATURE / gain, 2**32 / math.sqrt(steps) / _MOST_GAIN / _LEVEL))


def _groups(filters: Filters, length: int, margin: int) -> Iterator[tuple[str, str]]:
    """Each one's function, and its efl_group."""
    for index, (dilation, used) in enumerate(zip(filters.dilations.tolist(), filters.used.tolist(), strict=True)):
        reach, scale = TAPS // 2 * dilation, math.sqrt(_SQUARED_TAPS * used)
        first, steps = (margin - reach, length) if filters.padded[index] else (margin, length - 2 * reach)
        taps, one = np.rint(filters.taps[index] * scale).astype(int), scale * _LEVEL
        lines = [
            f"        v = x[{row * (length + margin) + tap * dilation}]{_additions(taps[:, row, tap].tolist())};\n"
            for row, tap in np.ndindex(used, TAPS)
        ]
        function = (
            f"static void filter{index}(const int32_t *rows) {{\n"
            f"    for (const int32_t *x = rows + {first}; x != rows + {first + steps}; x++) {{\n"
            f"        int32_t v, a = 0, b = 0, c = 0, d = 0;\n{''.join(lines)}        efl_pool(a, b, c, d);\n    }}\n}}"
        )
        fields = (
            f"filter{index}",
            c_list(math.floor(cut * one) for cut in filters.cuts[index].tolist()),
            math.ceil(TIE * one),
            round(math.log(steps * one**2) * FEATURE_UNIT),
            round(LEAST_POWER * steps * one**2),
            2**30 // steps,
            round(2**24 * FEATURE_UNIT / one),
            round(2**48 / (steps * one)),
            c_list(filters.rows[index].tolist()),
            used,
        )
        yield function, "{" + ", ".join(map(str, fields)) + "}"


def _additions(taps: list[int]) -> str:
    """The compiler makes shifts and additions of such small factors."""
    terms = zip("abcd", taps, strict=True)
    return "".join(f", {name} {'-+'[tap > 0]}= {f'{abs(tap)} * ' * (abs(tap) > 1)}v" for name, tap in terms if tap)
