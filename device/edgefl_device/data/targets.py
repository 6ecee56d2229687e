"""The names of a model's outputs, and the channels that they stand for."""

from collections.abc import Sequence

from edgefl_broker.errors import EdgeflError
from edgefl_device.data.names import listed, name_key, quoted, suggestion

ANOMALY = ("anomaly",)  # the name of an anomaly detector's one output


def channel_names(columns: Sequence[str], count: int) -> tuple[str, ...]:
    return tuple(columns) or tuple(f"channel {number}" for number in range(count))


def forecast_names(targets: Sequence[str], horizon: int) -> tuple[str, ...]:
    return tuple(f"{name}+{step}" for step in range(1, horizon + 1) for name in targets)


def forecast_channels(outputs: Sequence[str], columns: Sequence[str], channels: int) -> list[int]:
    """For each output of a forecast, the channel whose future it is."""
    return positions_of([name.rpartition("+")[0] for name in outputs], channel_names(columns, channels))


def positions_of(targets: Sequence[str], columns: Sequence[str]) -> list[int]:
    position = {name_key(name): index for index, name in enumerate(columns)}
    if absent := [name for name in targets if name_key(name) not in position]:
        raise EdgeflError(
            f"A forecast starts from its target's last value, but {quoted(absent[0])} (data.target) is not among "
            f"the features, {listed(columns)}.{suggestion(absent[0], columns)}"
        )
    return [position[name_key(name)] for name in targets]
