"""What running a model needs: no program, and no way to train."""

from dataclasses import dataclass
from typing import Protocol

from edgefl_device.engines.base import Engine
from edgefl_device.program import Values
from edgefl_device.support.payloads import Floats


class Predictor(Protocol):
    def forward(self, x: Floats) -> tuple[Floats, Floats]:
        """The scores and the features of raw samples. A model that keeps no features gives empty rows."""


@dataclass(frozen=True)
class EnginePredictor(Predictor):
    engine: Engine
    values: Values

    def forward(self, x: Floats) -> tuple[Floats, Floats]:
        return self.engine.forward(self.values, x)
