"""A run's progress, for Prometheus to scrape."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from prometheus_client import CollectorRegistry, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from edgefl.coordinator.store.folder import RunFolder
from edgefl.coordinator.store.status import StatusWriter
from edgefl.runs.records import Record
from edgefl_broker.errors import EdgeflError

_STATES = ("online", "absent", "not ready", "resting", "refused", "retired")


class RunCollector(Collector):
    """No figure is labelled by device, since a fleet may have thousands."""

    def __init__(self, folder: RunFolder, status: StatusWriter) -> None:
        self._folder, self._status = folder, status
        self._line: Record = {}

    def note(self, line: Record) -> None:
        self._line = line

    def collect(self) -> Iterator[Metric]:
        saved, status, line = self._folder.checkpoint, self._status.latest, self._line
        summary, devices = saved.summary if saved else {}, status["devices"].values()
        yield CounterMetricFamily("edgefl_rounds", "Rounds that have counted", summary.get("rounds", 0))
        moved = CounterMetricFamily("edgefl_bytes", "MQTT payload bytes", labels=["kind"])
        for kind in ("up", "down", "sent", "resent", "heartbeat"):
            moved.add_metric([kind], summary.get(f"bytes_{kind}", 0))
        yield moved
        states = Counter(device.get("state", "online") for device in devices)
        yield _gauges("edgefl_devices", "Devices in each state", "state", {state: states[state] for state in _STATES})
        yield _gauges("edgefl_metric", "The last round's scores", "name", line.get("metrics") or {})
        drifts = [device["drift"] for device in devices if "drift" in device]
        published, alarms = status.get("published") or {}, status.get("alarms") or {}
        yield CounterMetricFamily("edgefl_alarms", "Alarms that devices have raised", alarms.get("raised", 0))
        for name, meaning, value in (
            ("open_alarms", "Alarms that are still going on", alarms.get("open", 0)),
            (
                "contradicting_devices",
                "Devices whose data contradicts the fleet's",
                len(status.get("contradicting", ())),
            ),
            ("held_back", "1 while the newest model is held back", bool(published.get("held_back"))),
            ("pinned", "1 while a rollback holds", bool(published.get("pinned"))),
            ("good_round", "The round of the last good model", published.get("good")),
            (
                "waiting",
                "1 while the run cannot go on for lack of devices",
                status["state"] == "waiting" and not status.get("awaits_data"),
            ),
            ("loss", "The last round's training loss", line.get("loss")),
            ("round_seconds", "How long the last round took", line.get("seconds")),
            ("round_updates", "The updates that the last round counted", line.get("devices")),
            ("published_round", "The round of the devices' model", published.get("round")),
            ("drift", "The greatest drift of any device", max(drifts, default=None)),
        ):
            if value is not None:
                yield GaugeMetricFamily(f"edgefl_{name}", meaning, float(value))


def _gauges(name: str, meaning: str, label: str, values: Record) -> Metric:
    family = GaugeMetricFamily(name, meaning, labels=[label])
    for key, value in values.items():
        if isinstance(value, int | float):
            family.add_metric([key], value)
    return family


@contextmanager
def metrics_served(collector: RunCollector, bind: str, port: int) -> Iterator[int]:
    """Gives the port, which is any free one for 0."""
    registry = CollectorRegistry()
    registry.register(collector)
    try:
        server, _ = start_http_server(port, bind, registry)
    except (OSError, OverflowError) as error:
        raise EdgeflError(f"Cannot serve metrics on {bind}:{port}: {error}. Choose another --metrics.") from error
    with server:
        try:
            yield server.server_port
        finally:
            server.shutdown()
