"""What joining gained a device."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Comparison:
    """Errors on its validation part: the share of wrong answers, or for numbers the mean squared error."""

    alone: float
    fleet: float
    own: float  # of the model that it is to keep
    personal: float  # the multiple of the fleet's penalty under which it corrects that model; 0 if it does not
