"""What a device insists on, whatever its coordinator asks."""

import math
from dataclasses import dataclass

from edgefl_broker.errors import EdgeflError, TellableError
from edgefl_device.privacy.steps import SMALLEST_GROUP
from edgefl_device.storage.batches import FLOOR


class RefusalError(TellableError):
    """A device declines a task."""


@dataclass(frozen=True)
class Demands:
    secure_aggregation: bool = False
    min_group: int = SMALLEST_GROUP
    epsilon: float | None = None
    delta: float = 1e-5
    trust_peers: bool = False
    min_summed: int = FLOOR

    def __post_init__(self) -> None:
        if self.min_summed < 1:
            raise EdgeflError(f"--min-summed is {self.min_summed}, but must be 1 or more.")
        if self.min_group < SMALLEST_GROUP:
            raise EdgeflError(f"--min-group is {self.min_group}, but must be {SMALLEST_GROUP} or more.")
        if self.min_group > SMALLEST_GROUP and not self.secure_aggregation:
            raise EdgeflError(
                "--min-group protects nothing while updates may leave unmasked. Add --secure-aggregation."
            )
        if self.epsilon is None and (self.trust_peers or self.delta != Demands.delta):
            raise EdgeflError("--delta and --trust-peers have no effect without --epsilon. Give that too.")
        if self.epsilon is not None and not 0 < self.epsilon < math.inf:
            raise EdgeflError(f"--epsilon is {self.epsilon}, but must be a number above 0, such as 3.")
        if not 0 < self.delta < 1:
            raise EdgeflError(f"--delta is {self.delta}, but must lie between 0 and 1, such as 1e-5.")
