"""A frozen model as firmware takes it: in whole numbers, without what lies in its flash (docs/internals/frozen.md)."""

import math
import re
from collections.abc import Iterable

import numpy as np

from edgefl.fleet.model import Model
from edgefl_broker.protocol.capabilities import Capabilities, Capability
from edgefl_broker.protocol.messages import ANY_PROGRAM, Hello
from edgefl_broker.protocol.wire import digest_of
from edgefl_device.objectives.distance import Covariance, Detector
from edgefl_device.objectives.feature_sums import MOST_FEATURES
from edgefl_device.objectives.fit import Fit
from edgefl_device.program import ANOMALY
from edgefl_device.support.payloads import to_bytes

FEATURE_UNIT, _AXIS = 1 << 16, 1 << 14  # the whole numbers that stand for 1
_FEWEST_FEATURES = 8


def is_board(capabilities: Capabilities) -> bool:
    return Capability.FEATURE_SUMS in capabilities and Capability.MODEL_FILE not in capabilities


def announcement(features: int) -> str:
    """What a board's hello has in place of a model's name."""
    return f"features={features}"


def announced_features(hellos: Iterable[Hello]) -> int:
    """The fewest that any of those devices' firmware was built for, or 0."""
    found = (re.fullmatch("features=([0-9]{1,4})", one.model) for one in hellos if one.program != ANY_PROGRAM)
    counts = (int(match[1]) for match in found if match)
    return min((count for count in counts if _FEWEST_FEATURES <= count <= MOST_FEATURES), default=0)


def board_constants(model: Model) -> bytes:
    """The given ones, then a number for each byte of the digest of the rest."""
    given, rest = np.split(model.values.constants, [sum(slot.size for slot in model.program.given_constants)])
    return to_bytes(given) + to_bytes(np.frombuffer(digest_of(to_bytes(rest)), np.uint8))


def board_weights(model: Model) -> bytes:
    return _detector(model) if model.program.loss == ANOMALY else _linear(model)


def _linear(model: Model) -> bytes:
    """Features stay below 2^30, so these weights keep a score's sum within 64 bits."""
    weights, biases = (slot.view(model.weights) for slot in model.program.weights)
    largest = 2.0 ** min(23, 31 - math.ceil(math.log2(model.program.feature_width)))
    unit = float(np.abs(weights).max()) / largest or 1.0
    return to_bytes(np.rint(weights / np.float64(unit)), "<i4") + to_bytes(np.append(biases, unit / FEATURE_UNIT))


def _detector(model: Model) -> bytes:
    """The axes of devices' features about their own means; then the fleet's means and whitenings."""
    program, fleet = model.program, Detector.within(model.program, model.weights)
    unsolved = [np.eye(size) for _, size in program.blocks]
    within = Fit.from_bytes(model.fit, program).blocks(program) if model.fit else unsolved
    axes = (to_bytes(np.rint(_AXIS * Covariance(matrix).axes), "<i4") for matrix in within)
    return b"".join([*axes, *map(to_bytes, [*fleet.means, *fleet.whitenings])])
