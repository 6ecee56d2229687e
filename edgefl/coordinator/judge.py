"""Whose data contradicts the fleet's, and whether a new model has suffered for it.

A device that a model serves badly may only be different. It contradicts the fleet if the model stays wrong about it
even after learning from it, in classes that it gets right elsewhere; or if the last good model was wrong about it, and
learning from it has harmed the devices that this model served well.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from edgefl.coordinator.evaluator import Evaluator
from edgefl.coordinator.store.watch import Good
from edgefl.fleet.requests import CountContradicted
from edgefl.objectives import Measure, clearly_worse, shown
from edgefl.objectives.classification import recall_by_class
from edgefl.objectives.ranking import ValidationScores, pooled
from edgefl.strategies import Fleet, Model, Outcome
from edgefl.support.plaintext import listed
from edgefl_device.support.payloads import to_floats

_MORE_WRONG = 0.1  # of its samples, than a sound device has
_UNDERFIT = 0.5  # a weak network gets up to a third of a sound but unusual device's samples wrong
_TIMES_THE_LOSS, _TIMES_ALONE = 10.0, 4.0  # of a sound device, and of its own model
_FEWEST_OF_A_CLASS, _MOST_NAMED = 10, 5
_LESS_ACCURATE, _MORE_LOSS = 0.005, 0.03  # than the good model, and still as good


@dataclass(frozen=True)
class Verdict:
    contradicting: dict[str, str]  # each with the reason
    worse: bool = False  # on the other devices
    good: bool = False
    recall: list[float | None] | None = None


def judged(
    fleet: Fleet, evaluator: Evaluator, outcome: Outcome, measure: Measure, good: tuple[Good, Model] | None
) -> Verdict:
    scores = measure.validation_scores or measure.training_scores
    if not outcome.single or not scores:
        return Verdict({})
    blames, record = not fleet.job.objective.traits.needs_threshold, good[0] if good else None
    usual = _usual(record.scores if record else scores)
    suspects = _standing_out(scores, usual) if blames else set()
    measure = evaluator.with_classes(outcome, measure) if suspects or (record and not record.recall) else measure
    recall = recall_by_class(measure, _FEWEST_OF_A_CLASS)
    if record and not suspects and not _worse(scores, record.scores):
        return Verdict({}, good=True, recall=recall or record.recall)
    expected = _best(recall, record.recall if record else None)
    named = _unlearnt(fleet, outcome.single, suspects, expected, measure)
    if not good:  # of two halves that disagree, nothing shows which is right
        clear = 2 * len(named) < len(scores) or measure.source == "test set"
        return Verdict(_reasons(named if clear else (), scores), good=not named, recall=recall)

    earlier, then = evaluator.ranked(replace(outcome, models=(good[1],))).validation_scores, good[0].scores
    strangers = _standing_out(earlier, usual) if blames else set()
    if strangers == earlier.keys():  # all the data has changed
        strangers = set()
    rest, named = {device: own for device, own in scores.items() if device not in strangers}, named & strangers
    if harmed := clearly_worse(rest, earlier):
        changed = {one for one in strangers - named if one not in then or _stands_out(earlier[one], then[one][1:])}
        shares = _contradicted(fleet, good[1], changed, expected, learnt=False)
        named |= {device for device in changed if shares.get(device, 1) >= _MORE_WRONG}
    rest = rest if named else scores
    worse = harmed or clearly_worse(rest, earlier) or (bool(named) and _worse(rest, earlier))
    good_too = not (named or worse or _worse(rest, earlier))
    return Verdict(_reasons(named, earlier), worse, good_too, recall)


def caveats(notes: Mapping[str, Mapping[str, str]], contradicting: Sequence[str], measure: Measure) -> list[str]:
    """For the summary."""
    lines = [
        f"{device}: {notes.get(device, {}).get('contradicts', 'it contradicts the fleet')}." for device in contradicting
    ]
    if not contradicting and _are_divided(measure):
        lines.append("Half the devices or more do far better alone. Do their labels mean the same?")
    return lines[:_MOST_NAMED] + [f"So do {listed(contradicting[_MOST_NAMED:])}."] * (len(lines) > _MOST_NAMED)


def _are_divided(measure: Measure) -> bool:
    """Whether half the devices or more would do far better alone, as when their labels mean different things."""
    classifies = all(own[1] >= 0 for own in measure.validation_scores.values())
    far = [
        fleet - alone > 0.25 if classifies else fleet > _TIMES_THE_LOSS * alone
        for alone, fleet in measure.alone.values()
    ]
    return len(far) > 1 and 2 * sum(far) >= len(far)


def _unlearnt(
    fleet: Fleet, model: Model, suspects: Collection[str], recall: list[float] | None, measure: Measure
) -> set[str]:
    """Those about whose training samples it is still wrong. A trained network may merely have fallen short."""
    if not fleet.objective.labelled:
        errors = {device: measure.alone.get(device, (math.inf, 0)) for device in suspects}
        return {device for device, (alone, joined) in errors.items() if joined > _TIMES_ALONE * alone}
    least = _MORE_WRONG if fleet.job.solves else _UNDERFIT
    return {one for one, share in _contradicted(fleet, model, suspects, recall, learnt=True).items() if share >= least}


def _contradicted(
    fleet: Fleet, model: Model, devices: Collection[str], recall: list[float] | None, *, learnt: bool
) -> dict[str, float]:
    """The share of each one's samples, where it can tell."""
    if not recall or not devices:
        return {}
    request = CountContradicted(model.validated, to_floats(recall), learnt)
    with fleet.tasks.exact_models():
        shares = fleet.tasks.aside(dict.fromkeys(sorted(devices), request))[0]
    return {device: share for device, share in shares if share is not None}


def _usual(scores: ValidationScores) -> tuple[float, float]:
    """The share wrong and the loss of the middle device, or of the better of two."""
    wrong, loss = np.sort(np.array(list(scores.values()))[:, 1:], axis=0)[(len(scores) - 1) // 2]
    return float(wrong), float(loss)


def _standing_out(scores: ValidationScores, usual: Sequence[float]) -> set[str]:
    return {device for device, own in scores.items() if _stands_out(own, usual)}


def _stands_out(own: Sequence[float], usual: Sequence[float]) -> bool:
    (count, wrong, loss), (usually_wrong, usual_loss) = own, usual
    if wrong < 0:
        return loss > _TIMES_THE_LOSS * usual_loss
    noise = math.sqrt((wrong * (1 - wrong) + usually_wrong * (1 - usually_wrong)) / count)
    return wrong - usually_wrong > max(_MORE_WRONG, 2.5 * noise)


def _worse(new: ValidationScores, old: ValidationScores) -> bool:
    if not new.keys() & old.keys():
        return False
    (_, wrong, loss), (_, was_wrong, old_loss) = pooled(new, old), pooled(old, new)
    return wrong - was_wrong > _LESS_ACCURATE if wrong >= 0 else not loss - old_loss <= _MORE_LOSS * abs(old_loss)


def _best(*recalls: list[float | None] | None) -> list[float] | None:
    known = [own for own in recalls if own]
    return [max(own or 0 for own in each) for each in zip(*known, strict=False)] or None


def _reasons(named: Collection[str], scores: ValidationScores) -> dict[str, str]:
    others = {device: own for device, own in scores.items() if device not in named}
    _, wrong, loss = pooled(others, others) if others else (0, 0, math.nan)

    def reason(own: list[float]) -> str:
        if own[1] < 0:
            return f"its targets contradict the fleet's: the squared error is {own[2] / loss:.0f} times the others'"
        here, there = (shown("accuracy", 1 - share) for share in (own[1], wrong))
        return f"its labels contradict the fleet's: a model that gets {there} right on the others gets {here} here"

    return {device: reason(scores[device]) for device in sorted(named)}
