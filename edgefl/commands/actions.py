"""`edgefl rollback`, `retire` and `label`. They need only the base install."""

from pathlib import Path
from typing import Any

from edgefl.runs.actions import ActionLog
from edgefl.runs.actions.label import LabelAlarm
from edgefl.runs.actions.retire import Reinstate, Retire
from edgefl.runs.actions.rollback import Release, RollBack
from edgefl.runs.alarms import read_alarms
from edgefl.runs.records import published_rounds, read_record
from edgefl.runs.status import read_status
from edgefl.support.plaintext import listed, printable
from edgefl_broker.errors import EdgeflError
from edgefl_broker.protocol.alarms import Verdict


def roll_back(run: Path | str, to: int | None = None, *, release: bool = False) -> int | None:
    """Have a run's devices go back to the model of round `to`, by default the one before theirs. Returns that round.

    Training goes on, but no newer model is handed over until this is called with `release`. That also lets through
    a model that was held back for validating worse.
    """
    run, actions = Path(run), ActionLog(Path(run))
    if not (rounds := published_rounds(run)):
        raise EdgeflError(f'{run} has handed over no model. That needs rounds = "forever" or fleet.publish_every.')
    if release:
        if to is not None:
            raise EdgeflError("Give --to or --release, not both.")
        actions.add(Release())
        return None
    handed_over = (read_record(run / "status.json").get("published") or {}).get("round")
    held = actions.directives().pinned or handed_over or rounds[-1]
    chosen = max((number for number in rounds if number < held), default=None) if to is None else to
    if chosen is None or chosen not in rounds:
        which = f"before that of round {held}" if to is None else f"of round {to}"
        raise EdgeflError(
            f"{run} keeps no model {which}, only those of rounds {', '.join(map(str, rounds))}. "
            "fleet.keep_models says how many are kept."
        )
    actions.add(RollBack(chosen))
    return chosen


def retire(run: Path | str, device: str, *, undo: bool = False) -> str:
    """Take a device out of a run, or with `undo` let it join again. Returns, in words, what remains of it."""
    run, actions = Path(run), ActionLog(Path(run))
    status, retired = read_status(run), actions.directives().retired
    known = sorted(retired if undo else {*status["devices"], *read_record(run / "fleet.json").get("devices", ())})
    if device not in known:
        has = f"It has {listed(known, 10)}." if known else "It has none."
        raise EdgeflError(f'{run} has no {"retired " * undo}device "{printable(device, 64)}". {has}')
    if undo:
        actions.add(Reinstate(device))
        return f"{device} may join again."
    if not set(known) - retired - {device}:
        raise EdgeflError(f"{device} is the last device of {run}. Stop the coordinator instead.")
    actions.add(Retire(device))
    job, running = read_record(run / "job.json").get("job", {}), status["state"] in ("running", "waiting")
    when = "" if running and not status["stale"] else " This takes effect when the run's command is given again."
    return f"{device} is retired. {_what_remains(job)}{when}"


def _what_remains(job: dict[str, Any]) -> str:
    copies = "Models that were handed over earlier keep what it taught them."
    if job.get("strategy", {}).get("name") != "ridge":
        return f"What it has taught the model stays there, and fades only as training goes on. {copies}"
    if job["privacy"]["epsilon"] is not None:
        return "Its noisy sums stay in the model, since summing the others again would spend more of the budget."
    return (
        "The next model is the one that the others would have had without it, but for the scaling and the list of "
        f"classes. Devices that shared a masked sum with it send theirs again, when they are next online. {copies}"
    )


def label(run: Path | str, alarm: str, verdict: Verdict) -> str:
    """Say that an alarm was "normal" running or a "fault". The start of its id will do. Returns its device."""
    if verdict not in ("normal", "fault"):
        raise EdgeflError(f'An alarm is "normal" or a "fault", not "{printable(verdict, 64)}".')
    read_status(run)
    found = [one for name, one in read_alarms(Path(run)).items() if alarm and name.startswith(alarm.strip().lower())]
    if len(found) != 1:
        problem = f"{len(found)} alarms whose ids start with" if found else "no alarm"
        raise EdgeflError(
            f'{run} has {problem} "{printable(alarm, 64)}". `edgefl status` and the dashboard show the ids.'
        )
    ActionLog(Path(run)).add(LabelAlarm(found[0].id, verdict))
    return found[0].device
