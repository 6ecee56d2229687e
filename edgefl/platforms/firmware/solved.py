"""What ridge's firmware is made of."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from edgefl.coordinator.plan import Plan
from edgefl.fleet.boards import announcement, board_constants, board_weights
from edgefl.job import Job
from edgefl.job.table import AUTO
from edgefl.platforms.firmware.design import DEFAULT_RAM, REPLY_SLACK, Design
from edgefl.platforms.firmware.features_c import covers, feature_code
from edgefl.simulation.offline import job_models, job_schema
from edgefl.strategies.registry import build_strategy
from edgefl_broker.protocol.capabilities import Capabilities, named
from edgefl_device.objectives.feature_sums import MOST_FEATURES
from edgefl_device.program import ANOMALY
from edgefl_device.support.payloads import Floats, to_bytes

_FEATURES = (256, 192, 128, 96, 64, 32)
_OF_EACH_CHANNEL = (9, 3)  # a detector's, with and without peaks and lags
_USUAL_TILE, _SMALLEST_TILE = 14 << 10, 4 << 10  # in bytes; each tile costs a pass over the samples
SENDING_BYTES = 8 * 512  # the chunks that may be asked for again


@dataclass(frozen=True, eq=False)
class Solved(Design):
    states: int = 0
    features: int = 0  # that the program was asked for
    tile: int = _USUAL_TILE

    most_scored: ClassVar[int] = 256

    @property
    def name(self) -> str:
        return announcement(self.features)

    @property
    def given_values(self) -> int:
        """A detector adds its own means, scales and thresholds, and the whitening of a window's levels."""
        levels = self.program.shape[0] ** 2 * bool(self.code.macros["LAGS"])
        return self.sent_values + (3 * self.program.feature_width + levels) * self._detects

    @property
    def frozen(self) -> Floats:
        return np.frombuffer(board_constants(self.model), "<f4")[self.sent_values :]

    @property
    def flash_bytes(self) -> int:
        return 2 * (self.program.constant_count - self.sent_values)

    @property
    def weight_count(self) -> int:
        width, squares = self.program.feature_width, sum(size**2 for _, size in self.program.blocks)
        return width + 2 * squares if self._detects else self.program.weight_count + 1

    def example_values(self) -> bytes:
        random, own = np.random.default_rng(0), self.given_values - self.sent_values
        given = board_constants(self.model)[: 4 * self.sent_values] + to_bytes(random.standard_normal(own))
        weights = random.standard_normal(self.program.weight_count)
        return given + board_weights(self.model.with_weights(weights))

    @property
    def copies(self) -> int:
        return 2  # the one that is kept, and the task's, which lies in the scratch

    @property
    def capabilities(self) -> Capabilities:
        return named("DESCRIBE EVALUATE FEATURE_SUMS")

    @property
    def scratch_values(self) -> int:
        """For a tile of sums; or for the task's weights beside any other blob, reply or list of distances."""
        distances = 2 * len(self.program.blocks) * self.most_scored * self._detects
        beside = max(self.weight_count, distances, self._small_values + REPLY_SLACK // 4)
        sums = (max(self.tile, 8 * self._terms + REPLY_SLACK) + SENDING_BYTES) // 4
        return 2 * (max(self.weight_count + beside, sums) // 2 + 1)

    @property
    def buffer_bytes(self) -> int:
        return super().buffer_bytes + 15 * self._terms + 40 * self.labels

    def needs(self) -> str:
        return (
            f"It has {self.program.feature_width:,} features for {self.program.outputs:,} outputs, and "
            f"{self.code.arena_bytes:,} bytes of room to work them out. "
            "Use fewer (model.args.features) or shorter samples"
        )

    @property
    def _detects(self) -> bool:
        return self.program.loss == ANOMALY

    @property
    def _terms(self) -> int:
        return self.program.feature_width + self.program.outputs


def design_solved(job: Job, ram: int | None) -> Solved | None:
    """With the most features that fit, unless the job names a number. None if firmware has no such features."""
    if job.model.source != AUTO:
        return None
    schema, traits, counts = job_schema(job), job.objective.traits, list(_FEATURES)
    if traits.needs_threshold and len(schema.shape) == 2:
        counts = [min(max(each * schema.shape[0], 8), MOST_FEATURES) for each in _OF_EACH_CHANNEL]
    validation = Plan(job, build_strategy(job), None).validation
    for features in [job.model.args["features"]] if "features" in job.model.args else counts:
        model = job_models(job, replace(schema, features=features)).model()
        if not covers(model.program):
            return None
        design = Solved(job, schema, model, feature_code(model, features, traits), validation, features=features)
        width = model.program.feature_width
        whole = 8 * width * (width // 2 + 2 + model.program.outputs) + 2 * REPLY_SLACK
        for tile in range(whole if ram else min(whole, _USUAL_TILE), min(whole, _SMALLEST_TILE) - 1, -1024):
            if (design := replace(design, tile=tile)).fits(ram or DEFAULT_RAM):
                return design
    return design
