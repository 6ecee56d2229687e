"""`edgefl rollback`. Needs only the base install."""

from pathlib import Path

from edgefl.coordinator.actions import ActionLog
from edgefl.coordinator.actions.rollback import Release, RollBack
from edgefl.runs.records import published_rounds, read_record
from edgefl_broker.errors import EdgeflError


def roll_back(run: Path | str, to: int | None = None, *, release: bool = False) -> int | None:
    """Have a run's devices go back to the model of round `to`, by default the one before theirs. Returns that round.

    Training goes on, but no newer model is handed over until this is called with `release`.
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
