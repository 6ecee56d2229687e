"""How the devices' data differ."""

from dataclasses import replace

import matplotlib
import numpy as np

from edgefl.runs.report.drawing import NAMED, finish, heat_map, new_axes, ranked_bars
from edgefl.runs.report.parts import Chart, Section
from edgefl.runs.report.run import Run
from edgefl.runs.skew.distances import LabelSkew, ValueSkew
from edgefl.runs.skew.findings import findings
from edgefl.support.plaintext import counted

_FROM_THE_REST = "How far a device's values lie from the median device's, in the fleet's standard deviations."
_BANDS = 200  # rows that a heat map can show
_MAP_DOTS = 1000  # devices that a map draws as shapes; more become a picture


def data_section(run: Run) -> Section:
    skew, charts = run.skew, []
    if skew and skew.labels:
        charts += [_class_shares(skew.labels), _label_emd(skew.labels)]
    if skew and skew.values:
        charts.append(_drift(skew.values))
    if drift := {device: said["drift"] for device, said in run.fleet.get("devices", {}).items() if said.get("drift")}:
        charts.append(_drift_since_joining(drift, run.fleet["channels"]))
    if run.regions and run.fleet.get("region_centres"):
        charts.append(_region_map(run))
    said = {device: own["notes"] for device, own in run.devices.items() if own.get("notes")}
    notes = findings(replace(skew, samples=run.samples, notes=said)) if skew else ()
    return Section("The devices' data", charts, [*run.summary.get("data_notes", ()), *notes])


def _class_shares(labels: LabelSkew) -> Chart:
    shares = labels.counts / labels.counts.sum(axis=1, keepdims=True)
    caption = "The percentage of each device's samples in each class."
    rows: tuple[str, ...] | str = labels.devices
    if len(shares) > NAMED:
        shares = shares[np.lexsort(np.argsort(-shares, axis=1, kind="stable")[:, 1::-1].T)]
        rows = f"{counted(len(shares), 'device')}, by main class"
    if len(shares) > _BANDS:
        shares = np.array([band.mean(axis=0) for band in np.array_split(shares, _BANDS)])
        caption += f" A row is the mean of about {len(labels.devices) / _BANDS:.2g} devices."
    columns = labels.classes if len(labels.classes) <= NAMED else counted(len(labels.classes), "class", "classes")
    axes = heat_map(100 * shares, rows, columns, "Blues", (0, 100 * shares.max()), ("Device", "Class", "Samples (%)"))
    return finish(axes, "Classes on each device", caption)


def _label_emd(labels: LabelSkew) -> Chart:
    furthest = sorted(zip(labels.devices, labels.emd.tolist(), strict=True), key=lambda pair: -pair[1])
    axes = ranked_bars(dict(furthest), "Label EMD", "Devices", 2)
    return finish(axes, "EMD per device", "How far a device's class shares lie from the fleet's, from 0 to 2.")


def _drift_since_joining(drift: dict[str, list[float]], channels: list[str]) -> Chart:
    caption = "How far a device's recent values lie from those that it joined with."
    return _drift(ValueSkew(tuple(drift), tuple(channels), np.array([*drift.values()]), ()), "since joining", caption)


def _drift(values: ValueSkew, title: str = "in each channel", caption: str = _FROM_THE_REST) -> Chart:
    devices, channels = (np.argsort(-values.drift.max(axis=axis), kind="stable")[:NAMED] for axis in (1, 0))
    channels.sort()
    for shown, names, noun in ((devices, values.devices, "devices"), (channels, values.channels, "channels")):
        if len(shown) < len(names):
            caption += f" The furthest {len(shown)} of {len(names):,} {noun}."
    axes = heat_map(
        values.drift[np.ix_(devices, channels)],
        [values.devices[d] for d in devices],
        [values.channels[c] for c in channels],
        "Oranges",
        (0, max(1.0, values.drift.max())),
        ("Device", "Channel", "Standard deviations"),
    )
    return finish(axes, f"Drift {title}", caption)


def _region_map(run: Run) -> Chart:
    centres = np.array(run.fleet["region_centres"])
    positions = np.array([run.fleet["devices"][device]["position"] for device in run.regions])
    colours = matplotlib.colormaps["tab10"](np.arange(len(centres)) % 10)
    axes = new_axes(left=8, bottom=8, right=8)
    steps = (np.arange(180) + 0.5) / 180
    nearest = np.array([np.hypot(steps[:, None] - centres[:, 0], y - centres[:, 1]).argmin(axis=1) for y in steps])
    axes.imshow(colours[nearest], alpha=0.16, extent=(0, 1, 0, 1), origin="lower", aspect="auto", interpolation="none")
    axes.scatter(
        positions[:, 0],
        positions[:, 1],
        c=colours[list(run.regions.values())],
        s=np.clip(3000 / len(positions), 1, 24),
        linewidths=0,
        rasterized=len(positions) > _MAP_DOTS,
    )
    if len(centres) <= 100:
        for region, (x, y) in enumerate(centres):
            axes.text(x, y, str(region), ha="center", va="center", weight="bold", size=11)
    axes.set_axis_off()
    return finish(axes, "Region map", "A dot is a device. Data is IID within a region. The positions are made up.")
