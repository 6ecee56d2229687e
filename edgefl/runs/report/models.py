"""The models that were handed over, and what the operator has done."""

from collections import Counter

from edgefl.objectives import shown
from edgefl.runs.records import published_rounds
from edgefl.runs.report.metric import metric_name, metrics_of
from edgefl.runs.report.parts import Button, Section
from edgefl.runs.report.run import Run
from edgefl.support.plaintext import counted, moment

_ACTIONS = 20
_RELEASE = Button("Release", "release", "", "Hand over the newest model, whatever it scores, and later ones?")


def model_section(run: Run) -> Section:
    published, metric = run.published, run.headline
    holders = Counter(known.get("model") for known in run.devices.values())
    rows, buttons = [], []
    for round_ in filter(None, [published.get("held_back"), *reversed(published_rounds(run.files.folder))]):
        line, current, held = (
            run.line_of(round_),
            round_ == published.get("round"),
            round_ == published.get("held_back"),
        )
        pinned = round_ == run.directives.pinned
        states = {"current": current, "rolled back to": pinned, "last good": round_ == published.get("good")}
        rows.append(
            {
                "Round": str(round_),
                "State": "held back" if held else ", ".join(state for state, holds in states.items() if holds),
                metric_name(metric, line): shown(metric, metrics_of(line)[metric])
                if metric in metrics_of(line)
                else "",
                "Devices": f"{holders[round_]:,}" if holders[round_] else "",
                "Made": moment(line["time"]) if "time" in line else "",
            }
        )
        back = Button("Roll back", "rollback", str(round_), f"Give the devices round {round_}'s model, and no newer?")
        buttons.append([_RELEASE] if held or pinned else [back] * (bool(published) and not current))
    return Section("Models handed over", rows=rows, rows_title=counted(len(rows), "model"), buttons=buttons)


def action_section(run: Run) -> Section:
    actions = run.files.actions.actions
    rows = [{"Action": one.in_words(), "Time": moment(one.time)} for one in reversed(actions[-_ACTIONS:])]
    return Section("Actions", rows=rows, rows_title=f"The last {len(rows)} of {len(actions):,}")
