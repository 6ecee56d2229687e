"""Naming a sensor that reads unlike the same one on the other devices."""

from collections import Counter

import numpy as np

from edgefl.coordinator.stages.base import Attempt, Stage
from edgefl_device.data.targets import channel_names

_LEAST_OFFSET, _TIMES_USUAL = 1.0, 1.9  # in the fleet's deviations, which a wrong sensor widens itself


class CheckSensors(Stage):
    def run(self, attempt: Attempt) -> Attempt:
        run, fleet = self._run, self._run.fleet
        if not (checks := {device: one for device, one in fleet.tasks.sensors.items() if device in fleet.members}):
            return attempt
        names = channel_names(fleet.schema.columns, fleet.schema.shape[0])
        checks = {
            device: one for device, one in checks.items() if max(one.drifting, one.furthest, one.stuck) < len(names)
        }
        usual, stuck = (
            np.median([abs(one.offset) for one in checks.values()]),
            Counter(one.stuck for one in checks.values()),
        )
        classes = {device: len(run.census.devices.get(device, {}).get("classes") or ()) for device in checks}
        for device, one in checks.items():
            note, comparable = "", len(checks) > 2 and classes[device] in (0, fleet.schema.outputs)  # or classes differ
            if comparable and one.stuck >= 0 and 2 * stuck[one.stuck] < len(checks):
                note = f'its "{names[one.stuck]}" is stuck, and moves on the other devices'
            elif comparable and abs(one.offset) >= max(_LEAST_OFFSET, _TIMES_USUAL * usual):
                note = f'its "{names[one.furthest]}" reads {"higher" if one.offset > 0 else "lower"} than on the others'
            fleet.tasks.remark(device, "sensor", note)
        drifts = {
            device: {"drift": round(one.drift, 2), "drifting": names[one.drifting]} for device, one in checks.items()
        }
        run.attendance.note(drifts)
        return attempt
