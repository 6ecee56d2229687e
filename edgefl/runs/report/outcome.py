"""Whom the final model serves well: accuracy by class, device and region."""

from collections.abc import Iterator, Mapping
from statistics import fmean

from edgefl.runs.report.drawing import Chart, Section, finish, ranked_bars
from edgefl.runs.report.run import Run, accuracy_name
from edgefl.support.plaintext import printable


def outcome_section(run: Run) -> Section:
    return Section("The final model" if run.summary else "The latest model", [*_by_class(run), *_by_place(run)])


def _by_class(run: Run) -> Iterator[Chart]:
    last = next((line for line in reversed(run.rounds) if line.get("class_accuracy")), None)
    if last:
        names = run.class_names(len(last["class_accuracy"]))
        scores = {name: score for name, score in zip(names, last["class_accuracy"], strict=True) if score is not None}
        if scores:
            yield _chart(scores, accuracy_name(last), "class", "Classes", f"After round {last['round']}.")


def _by_place(run: Run) -> Iterator[Chart]:
    if not run.device_accuracy:
        return
    name, source = accuracy_name(run.summary), run.summary.get("device_accuracy_source")
    measured = f"Measured on the {source}." if source else ""
    yield _chart(run.device_accuracy, name, "device", "Devices", measured)
    members: dict[int, list[float]] = {}
    for device, region in run.regions.items():
        if device in run.device_accuracy:
            members.setdefault(region, []).append(run.device_accuracy[device])
    if members:
        scores = {f"Region {region}": fmean(members[region]) for region in sorted(members)}
        yield _chart(scores, name, "region", "Regions", "The mean over a region's devices.")


def _chart(scores: Mapping[str, float], name: str, thing: str, things: str, caption: str) -> Chart:
    lowest = min(scores, key=scores.__getitem__)
    caption = f"{caption} Lowest: {printable(lowest, 64)}, at {scores[lowest]:.1%}."
    return finish(ranked_bars(scores, name, things, 1), f"{name} per {thing}", caption.strip())
