"""`ridge` under differential privacy: three noisy passes scale the features, and then each sample is summed once.

Every block is used, and the penalty follows from the noise, so no choice looks at the data.
"""

import math
import time
from dataclasses import dataclass, field, replace

import numpy as np

from edgefl.fleet.noisy import OF_CHANNELS, OF_FEATURES, PASSES, NoisyFeatureSums, NoisyRequest, NoisyTotal
from edgefl.strategies import Fleet, Model, Outcome, Strategy
from edgefl.strategies.ridge.strategy import ATTEMPTS, Visit
from edgefl.support.tags import stored
from edgefl_broker.protocol.capabilities import Capability
from edgefl_device.engines.runtime import Runtime
from edgefl_device.objectives.feature_sums import Doubles
from edgefl_device.privacy.bounded import BIAS, OF_COUNT, OF_CROSS, OF_PRODUCTS, RADIUS, WIDEST_TARGET
from edgefl_device.support.payloads import Floats, to_floats

_PENALTY = 0.25  # of the largest eigenvalue of the noise
_TEMPERATURE = 5.0
_MADE_UP = 1000  # rows
_FIRST_UNIT = 2.0  # features are of about this size
# Each sum adds noise, whether or not it has samples, so an endless job asks ever less often.
_SHORTEST_WAIT, _LONGEST_WAIT, _SHARE_OF_AGE = 60.0, 86_400.0, 0.25


@stored("ridge.NoisyState")
@dataclass(frozen=True, eq=False)
class NoisyState:
    model: Model
    scale: Floats | None = None  # [2, features]: centres and units
    total: Doubles | None = None  # of the rounds' sums, each weighted
    variance: float = 0.0  # of the noise in each of its values
    largest: float = 0.0  # the samples of the largest sum
    samples: float = 0.0
    visits: dict[str, Visit] = field(default_factory=dict)
    began: float = 0.0  # by the wall clock
    asked: float = 0.0  # when all devices last were


@dataclass(frozen=True)
class PrivateRidge(Strategy):
    needs, iterative, needs_only_sums = frozenset({Capability.FEATURE_SUMS}), False, True

    def start(self, fleet: Fleet) -> NoisyState:
        return NoisyState(fleet.new_model())

    def step(self, state: NoisyState, fleet: Fleet) -> NoisyState:
        blank, present, now = fleet.new_model(), fleet.present, time.time()
        scale = _feature_scale(blank, fleet) if state.scale is None else state.scale
        share = 1 - PASSES * (OF_FEATURES + OF_CHANNELS * fleet.job.measures_scale)
        request = NoisyFeatureSums("features", share, fleet.schema, model=blank, feature_scale=scale)
        asked = [device for device in fleet.devices if device in present]
        (new,), visits = fleet.run(dict.fromkeys(asked, request)), dict(state.visits)
        for device in asked:
            earlier, boot = state.visits.get(device), present[device].boot
            failures = 1 + (earlier.failures if earlier and earlier.boot == boot else 0)
            visits[device] = Visit(boot, None, 0 if device in new.devices else failures)
        state = _with_sum(replace(state, scale=scale, visits=visits, began=state.began or now, asked=now), new)
        return replace(state, model=_solved(blank, state, classes=fleet.job.objective.traits.has_classes))

    def outcome(self, state: NoisyState, fleet: Fleet) -> Outcome:
        program = state.model.program
        details = {"features": program.feature_width, "blocks": list(program.spans), "samples": round(state.samples)}
        return Outcome((state.model,), details=details)

    def rounds_left(self, state: NoisyState, fleet: Fleet) -> int:
        most = super().rounds_left(state, fleet)
        if fleet.job.endless:
            return most
        capped = "rounds" in fleet.job.model_fields_set and most <= 0
        return int(not capped and (state.total is None or _is_owed(state, fleet, restarts=True)))

    def due(self, state: NoisyState, fleet: Fleet) -> bool:
        wait = min(max(_SHARE_OF_AGE * (state.asked - state.began), _SHORTEST_WAIT), _LONGEST_WAIT)
        return not 0 <= time.time() - state.asked < wait or _is_owed(state, fleet, restarts=False)


def _is_owed(state: NoisyState, fleet: Fleet, *, restarts: bool) -> bool:
    present = fleet.present
    visits = ((state.visits.get(device), present[device].boot) for device in fleet.devices if device in present)
    return any(not one or 0 < one.failures < ATTEMPTS or (restarts and one.boot != boot) for one, boot in visits)


def _feature_scale(model: Model, fleet: Fleet) -> Floats:
    """Each pass measures in the units of the one before, so that the noise shrinks with them."""
    width, (centre, unit) = model.program.feature_width, _first_guess(model, fleet)
    for number in range(PASSES):
        scale = to_floats([centre, unit])
        request = NoisyRequest(f"moments {number}", OF_FEATURES, fleet.schema, model=model, feature_scale=scale)
        total: NoisyTotal = fleet.tasks.aside(dict.fromkeys(fleet.devices, request))[0][0]
        count = max(total.vector[0], 3 * total.deviation) / OF_COUNT**0.5
        factor = 1.5 * math.sqrt(width) / ((1 - OF_COUNT) / 2) ** 0.5 / count
        (mean, size), doubt = factor * total.vector[1:].reshape(2, width), factor * total.deviation
        mean, size = (_shrunk(own, doubt) for own in (mean, size))
        spread = np.sqrt(np.maximum(np.pi / 2 * np.square(size) - np.square(mean), 0) + doubt**2)
        centre, unit = centre + unit * mean, unit * np.clip(spread, 0.1, 3)
    for span in (spans := model.program.spans.values()):  # a block's share of a sample's length goes by its root
        roots = sum((own.stop - own.start) ** 0.5 for own in spans)
        unit[span] *= ((span.stop - span.start) ** 0.5 * roots / width) ** 0.5
    return to_floats([centre, unit])


def _first_guess(model: Model, fleet: Fleet) -> tuple[Doubles, Doubles]:
    """Made-up rows are much like a table's. Made-up signals or pictures would mislead."""
    program, schema = model.program, fleet.schema
    if len(program.shape) > 1 or schema.pixels:
        return np.zeros(program.feature_width), np.full(program.feature_width, _FIRST_UNIT)
    rows = schema.mean + schema.deviation * fleet.random("made up").normal(size=(_MADE_UP, *program.shape))
    features = np.concatenate(list(Runtime().extractor(program).features(model.values, iter([to_floats(rows)]))))
    return features.mean(axis=0, dtype=np.float64), np.maximum(features.std(axis=0, dtype=np.float64), 0.1)


def _shrunk(noisy: Doubles, doubt: float) -> Doubles:
    """Toward their mean, as far as noise explains their differences (James and Stein, 1961)."""
    return np.asarray(noisy.mean() + max(1 - doubt**2 / noisy.var(), 0) * (noisy - noisy.mean()))


def _with_sum(state: NoisyState, new: NoisyTotal) -> NoisyState:
    """A sum counts by its size, which is what makes the most of equal noise. One without samples adds none."""
    count, doubt = new.vector[0] / OF_COUNT**0.5, new.deviation / OF_COUNT**0.5
    if state.total is None:
        return replace(state, total=new.vector, variance=new.deviation**2, largest=max(count, doubt), samples=count)
    sure = max(count - 2 * doubt, 0)
    largest = max(state.largest, sure)
    old, own = state.largest / largest, sure / largest
    total, variance = old * state.total + own * new.vector, old**2 * state.variance + (own * new.deviation) ** 2
    return replace(state, total=total, variance=variance, largest=largest, samples=state.samples + count * (own > 0))


def _solved(model: Model, state: NoisyState, *, classes: bool) -> Model:
    assert state.total is not None and state.scale is not None
    width, outputs = model.program.feature_width + 1, model.program.outputs
    cross, triangle = np.split(state.total[1:], [width * outputs])
    products, lower = np.empty((width, width)), np.tri(width, dtype=bool)
    products[lower] = products.T[lower] = triangle / (2 * OF_PRODUCTS) ** 0.5
    products[np.diag_indices(width)] *= 2**0.5
    values, vectors = np.linalg.eigh(products)
    penalty = _PENALTY * math.sqrt(2 * width * state.variance / OF_PRODUCTS)
    solved = (vectors / (np.maximum(values, 0) + penalty)) @ (vectors.T @ cross.reshape(width, outputs)) / OF_CROSS**0.5
    solved *= _TEMPERATURE * RADIUS if classes else WIDEST_TARGET * outputs**0.5
    centre, unit = state.scale.astype(np.float64)
    weight = solved[:-1].T / (unit * RADIUS * (width - 1) ** 0.5)
    return model.with_weights(np.concatenate([weight.ravel(), BIAS * solved[-1] - weight @ centre]))
