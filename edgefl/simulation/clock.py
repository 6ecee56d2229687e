"""Simulated time: how long each device takes over a task, and when it is online."""

import math
from collections.abc import Mapping
from dataclasses import replace
from fnmatch import fnmatchcase

import numpy as np

from edgefl.job.clock import ClockTable, Group
from edgefl_broker.errors import EdgeflError
from edgefl_broker.protocol.tasks import Kind, Task

_HOUR, _DAY = 3600.0, 86_400.0
_FORWARD = 1 / 3  # of the cost of training on a sample
_TRAINING_SHARE = 0.7  # of a task's time, after which a real device stops and sends what it has


class Clock:
    """It starts at midnight. Every device is online until the first round, so that all can join."""

    def __init__(self, table: ClockTable, sizes: Mapping[str, int], validation: float = 0.0, seed: int = 0) -> None:
        self.now, self.running = 0.0, False
        self.uniform = not table.groups
        self._table, self._sizes, self._validation = table, sizes, validation
        self._groups: dict[str, Group] = {}
        for number, group in enumerate(table.groups):
            free = [device for device in sizes if device not in self._groups]
            if group.share:
                order = np.random.default_rng([seed, number]).permutation(len(free))
                members = [free[index] for index in order[: round(group.share * len(sizes))]]
            else:
                members = [device for device in free if any(fnmatchcase(device, own) for own in group.devices)]
            if not members:
                raise EdgeflError(f"clock.groups: group {number + 1} has none of the devices, such as {min(sizes)}.")
            self._groups |= dict.fromkeys(members, group)

    @property
    def latency(self) -> float:
        """Of one exchange."""
        return self._table.latency * self.running

    def online_for(self, device: str) -> float:
        """The seconds until it goes offline; 0 if it is."""
        if not self.running or device not in self._groups:
            return math.inf
        start, end = (hour * _HOUR for hour in self._groups[device].hours)
        length = (end - start) % _DAY
        return max(length - (self.now - start) % _DAY, 0) if length else math.inf

    def next_arrival(self) -> float | None:
        """When a device that is offline next comes online."""
        starts = (group.hours[0] * _HOUR for device, group in self._groups.items() if not self.online_for(device))
        return min((start + _DAY * math.ceil((self.now - start) / _DAY) for start in starts), default=None)

    def timed(self, device: str, task: Task, seconds: float) -> tuple[Task, float]:
        """The task, cut short where a real device would have to do that, and how long it takes."""
        speed = self._table.samples_per_second / (self._groups[device].slowdown if device in self._groups else 1)
        config, size = task.config, self._sizes[device]
        if task.kind is Kind.TRAIN:
            work = config.epochs * size * (1 - self._validation)
            work = min(work, config.max_steps * config.batch_size or work)
            if not self.uniform and work / speed > _TRAINING_SHARE * seconds:
                steps = max(int(_TRAINING_SHARE * seconds * speed / config.batch_size), 1)
                task, work = replace(task, config=replace(config, max_steps=steps)), steps * config.batch_size
        else:
            parts = {Kind.EVALUATE: self._validation, Kind.CLASS_STATISTICS: 1 - self._validation}
            work = _FORWARD * size * parts.get(task.kind, 0)
        return task, self._table.latency + work / speed if self.running else 0.0
