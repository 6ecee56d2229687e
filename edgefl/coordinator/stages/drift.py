"""How far each device's recent readings lie from those that it held when it joined."""

import numpy as np

import edgefl_kernels
from edgefl.coordinator.stages.base import Attempt, Stage
from edgefl.fleet.descriptions import Describe
from edgefl.runs.records import Record
from edgefl.strategies import Fleet
from edgefl_broker.protocol.replies import HISTOGRAM_BINS, HISTOGRAM_REACH

_WORTH_A_NOTE = 1.0  # standard deviations; a machine's ordinary changes of state stay below


class MeasureDrift(Stage):
    def run(self, attempt: Attempt) -> Attempt:
        fleet, census = self._run.fleet, self._run.census
        due = fleet.job.fleet.share_histograms and not attempt.last and self._run.plan.publishes(fleet.round)
        if due and (drift := _drift(fleet, census.record)):
            census.note(fleet.schema, {device: {"drift": own} for device, own in drift.items()})
        return attempt


def _drift(fleet: Fleet, census: Record) -> dict[str, list[float]]:
    """By device, each channel's EMD in the fleet's standard deviations. Only devices that share histograms have one."""
    said = census.get("devices", {})
    watched = [device for device in fleet.devices if said.get(device, {}).get("histograms")]
    drift = {}
    for one in fleet.ask(dict.fromkeys(watched, Describe(fleet.schema, histogram_scale=fleet.schema.measured))):
        then = np.array(said[one.device]["histograms"])
        if one.histograms is None or not (one.histograms.any(axis=1).all() and then.any(axis=1).all()):
            continue
        bins = [edgefl_kernels.histogram_emd(now[None], was)[0] for now, was in zip(one.histograms, then, strict=True)]
        drift[one.device] = own = [round(float(2 * HISTOGRAM_REACH / HISTOGRAM_BINS * each), 3) for each in bins]
        note = f"its readings of {census['channels'][np.argmax(own)]} have drifted far from those it joined with"
        fleet.tasks.remark(one.device, "drift", note if max(own) >= _WORTH_A_NOTE else "")
    return drift
