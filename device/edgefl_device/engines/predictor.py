"""What running a model needs: no program, and no way to train."""

from typing import Protocol

from edgefl_device.support.payloads import Floats


class Predictor(Protocol):
    def forward(self, x: Floats) -> tuple[Floats, Floats]:
        """The scores and the features of raw samples. A model that keeps no features gives empty rows."""
