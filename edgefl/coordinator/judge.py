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
_TIMES_THE_LOSS = 4.0
_FEWEST_OF_A_CLASS, _MOST_NAMED = 10, 5
# How much worse a model may be and still count as good, and may be and still be handed over while a device contradicts.
_AS_GOOD, _TOLERATED = (0.005, 0.03), (0.015, 0.1)  # in accuracy, and as a share of a loss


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
    judge, blames = _Judge(fleet, bool(measure.training_scores)), not fleet.job.objective.traits.needs_threshold
    record, usual = good[0] if good else None, _usual(good[0].scores if good else scores)
    suspects = _standing_out(scores, usual) if blames else set()
    measure = evaluator.with_classes(outcome, measure) if suspects or (record and not record.recall) else measure
    recall = recall_by_class(measure, _FEWEST_OF_A_CLASS)
    if record and not suspects and not _worse(scores, record.scores, _AS_GOOD):
        return Verdict({}, good=True, recall=recall or record.recall)
    expected = _best(recall, record.recall if record else None)
    named = judge.contradicting(outcome.single, suspects, expected, measure)
    if not good:  # of two halves that disagree, nothing shows which is right
        named = named if 2 * len(named) < len(scores) or measure.source == "test set" else set()
        return Verdict(_reasons(named, scores), good=not suspects, recall=recall)

    earlier = evaluator.ranked(replace(outcome, models=(good[1],))).validation_scores
    strangers = _standing_out(earlier, usual) if blames else set()
    if strangers == earlier.keys():  # all the data has changed
        strangers = set()
    rest = {device: own for device, own in scores.items() if device not in strangers}
    named, harmed = named & strangers, clearly_worse(rest, earlier)
    if harmed:
        named |= judge.contradicting(good[1], strangers - named, expected, None)
    rest = {device: own for device, own in scores.items() if device not in named} if not named else rest
    worse = clearly_worse(rest, earlier) or (bool(named) and _worse(rest, earlier, _TOLERATED))
    return Verdict(_reasons(named, earlier), worse, not named and not _worse(rest, earlier, _AS_GOOD), recall)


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


@dataclass(frozen=True)
class _Judge:
    fleet: Fleet
    on_training_part: bool

    def contradicting(
        self, model: Model, suspects: Collection[str], recall: list[float] | None, learnt: Measure | None
    ) -> set[str]:
        """`learnt` is the measure of a model that has learnt from them. Without it, their harm is known already."""
        shares: dict[str, float | None] = {}
        if recall and suspects:
            request = CountContradicted(model.validated, to_floats(recall), self.on_training_part)
            with self.fleet.tasks.exact_models():
                shares = dict(self.fleet.tasks.aside(dict.fromkeys(sorted(suspects), request))[0])

        def contradicts(device: str) -> bool:
            if (share := shares.get(device)) is not None:
                return share >= _MORE_WRONG
            if learnt is None or self.fleet.objective.labelled:
                return learnt is None
            alone, joined = learnt.alone.get(device, (math.inf, 0))
            return joined > _TIMES_THE_LOSS * alone

        return set(filter(contradicts, suspects))


def _usual(scores: ValidationScores) -> tuple[float, float]:
    """The share wrong and the loss of the middle device, or of the better of two."""
    wrong, loss = np.sort(np.array(list(scores.values()))[:, 1:], axis=0)[(len(scores) - 1) // 2]
    return float(wrong), float(loss)


def _standing_out(scores: ValidationScores, usual: tuple[float, float]) -> set[str]:
    def stands_out(count: float, wrong: float, loss: float) -> bool:
        if wrong < 0:
            return loss > _TIMES_THE_LOSS * usual[1]
        return wrong - usual[0] > max(
            _MORE_WRONG, 2.5 * math.sqrt((wrong * (1 - wrong) + usual[0] * (1 - usual[0])) / count)
        )

    return {device for device, own in scores.items() if stands_out(*own)}


def _worse(new: ValidationScores, old: ValidationScores, margins: tuple[float, float]) -> bool:
    if not new.keys() & old.keys():
        return False
    (_, wrong, loss), (_, was_wrong, old_loss) = pooled(new, old), pooled(old, new)
    return wrong - was_wrong > margins[0] if wrong >= 0 else not loss - old_loss <= margins[1] * abs(old_loss)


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
