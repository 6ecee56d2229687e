"""`edgefl status`: a run's status on a terminal. Needs only the base install."""

import time
from pathlib import Path

from rich.console import Console, Group, RenderableType
from rich.filesize import decimal
from rich.live import Live
from rich.text import Text

from edgefl.runs.actions import ActionLog
from edgefl.runs.alarms import cause_in_words, going_on, read_alarms, short_time, with_labels
from edgefl.runs.records import Record
from edgefl.runs.status import ACTIVE, published_in_words, read_status
from edgefl.support.interrupts import until_interrupted
from edgefl.support.plaintext import counted, duration, listed, output_console, printable, text_table

_REFRESH = 0.5
_ROWS, _ALARMS = 50, 5
_WORDS = ("Device", "State", "Why")


def show_status(run: Path, *, once: bool = False, everyone: bool = False, console: Console | None = None) -> None:
    """Print the status. On a terminal, keep it fresh until the run ends or Ctrl-C is pressed."""
    console = console or output_console()
    status = read_status(run)
    if once or everyone or not console.is_interactive or status["state"] not in ACTIVE:
        console.print(_render(run, status, len(status["devices"]) if everyone else _ROWS))
        return
    with until_interrupted(), Live(console=console, auto_refresh=False) as live:
        while True:
            live.update(_render(run, status, max(3, console.height - 10 - _ALARMS)), refresh=True)
            if status["state"] not in ACTIVE:
                return
            time.sleep(_REFRESH)
            status = read_status(run)


def _render(run: Path, status: Record, rows: int) -> RenderableType:
    active = status["state"] in ACTIVE
    state = f"last known as {status['state']}" if status["stale"] else status["state"]
    total = "" if status["rounds"] is None else f" of {status['rounds']}"
    progress = f"round {status['round']}{total}, {counted(len(status['devices']), 'device')}"
    lines: list[RenderableType] = [Text(printable(f"{status['name']}: {state}, {progress}"), style="bold")]
    if status["stale"]:
        silence = duration(time.time() - status["updated"])
        warning = f"The coordinator (process {status['pid']}) stopped updating {silence} ago."
        lines.append(Text(f"{warning} If it has died, the command that started it resumes the run.", style="red"))
    if status["message"]:
        lines.append(Text(printable(status["message"], 2000)))
    if status.get("score"):
        lines.append(Text(printable(f"Latest: {status['score']}")))
    if (published := status.get("published")) and published["round"]:
        lines.append(Text(published_in_words(published)))
    if named := status.get("contradicting"):
        lines.append(Text(f"Contradicting the fleet: {listed(named)}", style="red"))
    lines += [Text(printable(line), style="red") for line in _alarms(run)]
    if active and status["awaiting"]:
        lines.append(Text(f"Awaiting {counted(len(status['awaiting']), 'device')}: {listed(status['awaiting'])}"))
    if status["devices"]:
        lines += [Text(), *_device_table(status["devices"], set(status["awaiting"] if active else ()), rows)]
    return Group(*lines)


def _alarms(run: Path) -> list[str]:
    """Those that go on, then the newest that have no label."""
    alarms = [
        one for one in with_labels(read_alarms(run), ActionLog(run).directives()) if going_on(one) or not one.label
    ]
    return [
        f"Alarm {one.id} on {one.device}, from {short_time(one.start)} "
        + ("and going on" if one.open else f"to {short_time(one.end)}")
        + (f": {cause_in_words(one)}" if one.cause else "")
        for one in sorted(alarms, key=lambda one: not one.open)[:_ALARMS]
    ] + [f"and {len(alarms) - _ALARMS:,} more alarms; `edgefl dashboard` lists them."] * (len(alarms) > _ALARMS)


def _device_table(devices: dict[str, Record], awaited: set[str], rows: int) -> list[RenderableType]:
    def calm(device: str) -> tuple[bool, bool, bool, str]:
        return (
            not any(map(devices[device].get, ("rejected", "state", "notes"))),
            device not in awaited,
            not devices[device].get("throttled"),
            device,
        )

    shown = sorted(sorted(devices, key=calm)[:rows])  # those in trouble, in an order that holds still
    table = text_table([_cells(device, devices[device], device in awaited) for device in shown], words=_WORDS)
    hidden = len(devices) - len(shown)
    more = [Text(f"and {hidden:,} more; --all lists them.", style="dim")] if hidden else []
    notes = [
        Text(printable(f"{device}: {note}", 1200)) for device in shown for note in devices[device].get("notes", ())
    ]
    return [table, *more, *([Text(), *notes] if notes else [])]


def _cells(device: str, seen: Record, awaited: bool) -> dict[str, str]:
    states = {seen.get("state") or "rejected": seen.get("state") or seen.get("rejected"), "awaited": awaited}
    states |= {"throttled": seen.get("throttled")}
    return {
        "Device": device,
        "State": ", ".join(state for state, holds in states.items() if holds),
        "Last seen": _last_seen(seen),
        "Time": "-" if seen.get("seconds") is None else duration(seen["seconds"]),
        "Memory": "-" if seen.get("memory") is None else decimal(seen["memory"]),
        "Temperature": "-" if seen.get("temperature") is None else f"{seen['temperature']:.0f} °C",
        "Power": "" if seen.get("power") is None else f"{seen['power']:.1f} W",
        "Drift": "" if seen.get("drift") is None else f"{seen['drift']:.2f}",
        "Why": seen.get("reason") or seen.get("rejected") or "",
    }


def _last_seen(seen: Record) -> str:
    if seen.get("last_seen") is None:
        return "never" if seen.get("seconds") is None else "-"  # a simulated device works without being seen
    silence = time.time() - seen["last_seen"]
    return "now" if silence < 1 else f"{duration(silence)} ago"
