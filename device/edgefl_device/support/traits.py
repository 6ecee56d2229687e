"""What sets the objectives apart, so that reading data, privacy and platforms need not know them by name."""

from typing import NamedTuple


class Traits(NamedTuple):
    has_classes: bool = False  # a sample's label says which output is right
    has_targets: bool = False  # the outputs are numbers, in the data's own units
    looks_ahead: bool = False  # those are the rows that follow the sample
    needs_threshold: bool = False  # it learns from normal rows alone, and labels only judge its alarms

    @property
    def has_answers(self) -> bool:
        """Its targets stand beside the features, in the sample's own last row."""
        return self.has_targets and not self.looks_ahead


TRAITS = {
    "classification": Traits(has_classes=True),
    "regression": Traits(has_targets=True),
    "forecast": Traits(has_targets=True, looks_ahead=True),
    "anomaly": Traits(needs_threshold=True),
}
