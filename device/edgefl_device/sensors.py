"""What the board's own sensors say. Nothing is estimated: without a sensor, the figure is None."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Sensors:
    temperature: float | None
    power: float | None
    throttled: bool | None


def read_sensors(root: Path = Path("/")) -> Sensors:
    zones = [_number(path) for path in root.glob("sys/class/thermal/thermal_zone*/temp")]
    return Sensors(max((zone / 1000 for zone in zones if zone is not None), default=None), None, None)


def peak_memory() -> int:
    """This process's peak resident memory, in bytes."""
    return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024


def _number(path: Path) -> int | None:
    try:
        return int(path.read_text())
    except (OSError, ValueError):
        return None
