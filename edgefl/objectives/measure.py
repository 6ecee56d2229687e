"""How good a model is, and what that was measured on."""

from dataclasses import dataclass, field
from typing import Any

from edgefl.objectives.ranking import ValidationScores
from edgefl.support.plaintext import counted, listed
from edgefl_device.objectives import Sums

_SHARES = {"accuracy", "precision", "recall", "false_alarm_rate", "miss_rate", "alarm_rate"}


@dataclass(frozen=True)
class Coverage:
    """What a score rests on."""

    samples: int = 0
    devices: int | None = None  # whose validation parts it was measured on; None for a test set
    absent: tuple[str, ...] = ()  # the rest of the fleet
    not_measured: tuple[str, ...] = ()  # classes, as far as is known
    not_trained: tuple[str, ...] = ()

    def in_words(self) -> str:
        """Empty unless devices are missing."""
        whole = counted((self.devices or 0) + len(self.absent), "device")
        return f"{self.devices:,} of {whole}" if self.absent and self.devices else ""

    def caveats(self) -> list[str]:
        never = [name for name in self.not_trained if name in self.not_measured]
        gaps = {
            "Never trained on or measured": never,
            "Never trained on": [name for name in self.not_trained if name not in never],
            "Not measured": [name for name in self.not_measured if name not in never],
        }
        lines = [
            f"{what}: the class{'es' * (len(names) > 1)} {listed(names)}." for what, names in gaps.items() if names
        ]
        if self.absent:
            lines.insert(0, f"The score leaves out {listed(self.absent)}: absent, or with nothing held out.")
        return lines


@dataclass(frozen=True)
class Measure:
    sums: Sums | None = None
    source: str | None = None
    personal: bool = False
    by_device: dict[str, float] = field(default_factory=dict)
    by_device_source: str | None = None
    outputs: tuple[str, ...] = ()  # the name of each
    coverage: Coverage = Coverage()
    device_sums: dict[str, Sums] = field(default_factory=dict)
    validation_scores: ValidationScores = field(default_factory=dict)  # on the validation parts, for ranking models
    training_scores: ValidationScores = field(default_factory=dict)  # in their place, with nothing held out
    thresholds: dict[str, float] = field(default_factory=dict)  # each device's, for an anomaly detector
    threshold: float | None = None  # their median
    predictions: dict[str, Any] | None = None  # for predictions.json
    withheld: dict[str, str] = field(default_factory=dict)  # what stays on the devices, and the key that shares it
    advice: tuple[str, ...] = ()
    by_class: Sums = field(default_factory=dict)  # `seen` and `correct` over the fleet, where `sums` lack them
    alone: dict[str, tuple[float, float]] = field(default_factory=dict)  # each device's error alone, and the fleet's


def higher_is_better(metric: str) -> bool:
    return metric in ("accuracy", "precision", "recall", "f1")


def shown(metric: str, value: float) -> str:
    if metric in _SHARES:
        return f"{value:.1%}"
    if metric == "f1":
        return f"{value:.3f}"
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
