"""The models that a run has handed over while it goes on, and going back to one. Needs only the base install."""

import json
from pathlib import Path

from edgefl.runs.records import DamagedRecordError, read_record
from edgefl_broker.errors import EdgeflError
from edgefl_device.support.files import write_atomically

_PIN = "rollback.json"


def published_folder(run: Path, round_: int) -> Path:
    return run / "published" / f"round-{round_}"


def published_rounds(run: Path) -> list[int]:
    names = (path.name.removeprefix("round-") for path in run.glob("published/round-*"))
    return sorted(int(name) for name in names if name.isdecimal())


def pinned_round(run: Path) -> int:
    """The round that the operator has gone back to, or 0."""
    try:
        round_ = read_record(run / _PIN).get("round")
    except DamagedRecordError:
        return 0
    return round_ if isinstance(round_, int) else 0


def roll_back(run: Path | str, to: int | None = None, *, release: bool = False) -> int | None:
    """Have a run's devices go back to the model of round `to`, by default the one before theirs. Returns that round.

    Training goes on, but no newer model is handed over until this is called with `release`.
    """
    run = Path(run)
    if not (rounds := published_rounds(run)):
        raise EdgeflError(f'{run} has handed over no model. That needs rounds = "forever" or fleet.publish_every.')
    if release:
        if to is not None:
            raise EdgeflError("Give --to or --release, not both.")
        (run / _PIN).unlink(missing_ok=True)
        return None
    held = pinned_round(run) or (read_record(run / "status.json").get("published") or {}).get("round") or rounds[-1]
    chosen = max((number for number in rounds if number < held), default=None) if to is None else to
    if chosen not in rounds:
        which = f"before that of round {held}" if to is None else f"of round {to}"
        raise EdgeflError(
            f"{run} keeps no model {which}, only those of rounds {', '.join(map(str, rounds))}. "
            "fleet.keep_models says how many are kept."
        )
    write_atomically(run / _PIN, json.dumps({"format": 1, "round": chosen}).encode())
    return chosen
