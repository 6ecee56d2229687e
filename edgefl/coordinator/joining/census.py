"""fleet.json: what the devices have said about their data."""

from edgefl.coordinator.joining.vetting import unrelated
from edgefl.coordinator.store.folder import RunFolder
from edgefl.fleet.schema import Schema
from edgefl.runs.records import Record
from edgefl_device.data.targets import channel_names


class Census:
    def __init__(self, folder: RunFolder) -> None:
        self.record: Record = folder.read("fleet.json") if folder.checkpoint else {}
        self._folder, self._written = folder, self.record

    @property
    def devices(self) -> dict[str, Record]:
        devices: dict[str, Record] = self.record.get("devices", {})
        return devices

    def note(self, schema: Schema, news: dict[str, Record]) -> None:
        plan, layout = self._folder.plan, self._folder.plan.layout or {}
        mean, deviation = (schema.mean, schema.deviation) if schema.measured is None else schema.measured
        devices = dict(self.devices)
        for device, said in news.items():
            place = {key: layout.get(f"{key}s", {}).get(device) for key in ("region", "position")}
            devices[device] = devices.get(device, {}) | said | place
        for device, said in devices.items():
            if (counts := said.get("label_counts")) and len(counts) < schema.outputs:  # the model has grown since
                devices[device] = said | {"label_counts": counts + [0] * (schema.outputs - len(counts))}
        self.record = {
            **plan.objective.describe(schema.classes),
            "channels": channel_names(schema.columns, schema.shape[0]),
            "columns": schema.columns,
            "mean": mean.tolist(),
            "deviation": deviation.tolist(),
            "region_centres": layout.get("region_centres", []),
            "devices": devices,
        }
        classes = {device: said["classes"] for device, said in devices.items() if "classes" in said}
        if plan.live and not plan.job.data.classes and (strangers := unrelated(classes)):
            self.record["unrelated"] = strangers

    def save(self) -> None:
        if self.record is not self._written:
            self._folder.write("fleet.json", self.record)
            self._written = self.record
