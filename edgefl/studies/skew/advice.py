"""What to try, given the skew. The advice follows docs/results.md, and docs/strategies.md describes each method."""

import numpy as np

from edgefl.runs.skew.distances import LabelSkew, Skew, ValueSkew
from edgefl.runs.skew.findings import MILD, STRONG

_DRIFTED = 0.2  # mean drift, in standard deviations
_UNEQUAL = 10  # the most samples on a device over the fewest


def suggestions(skew: Skew) -> list[str]:
    """Sentences, the most pressing first."""
    advice = []
    labels_alike = skew.labels is not None and skew.labels.emd.mean() < MILD
    if skew.values:
        advice += _for_values(skew.values, labels_alike)
    if skew.labels:
        advice += _for_labels(skew.labels)
    sizes = [size for size in skew.samples.values() if size]
    if sizes and max(sizes) >= _UNEQUAL * min(sizes):
        advice.append('Devices take very unequal numbers of steps, which strategy.name = "fednova" corrects for.')
    return advice


def _for_values(values: ValueSkew, labels_alike: bool) -> list[str]:
    if values.outliers:
        caveat = "" if labels_alike else " Different classes can also explain different values."
        return [f"Check the calibration, units and mounting of the sensors that stand out.{caveat}"]
    if labels_alike and np.mean(values.drift) > _DRIFTED:
        return [
            'Values differ although labels are alike. Try strategy.head = "closed-form". If one model still serves '
            'some devices badly, try strategy.name = "ifca" (a model for each cluster) or "protonorm" (one each).'
        ]
    return []


def _for_labels(labels: LabelSkew) -> list[str]:
    if labels.emd.mean() < MILD:
        return ['Labels are spread alike: start with strategy.name = "fedavg".']
    closed_form = 'Set strategy.head = "closed-form": one more exchange fits the last layer as if the data were pooled.'
    if labels.emd.mean() < STRONG:
        return [
            closed_form,
            "Compare: edgefl compare JOB --strategies fedavg,fedavg+head=closed-form,scaffold --out DIR",
        ]
    return [
        closed_form,
        'For the best shared model, add strategy.name = "fedconcat", or "sharing" if some balanced data may be shared.',
        'If a device only has to recognise its own classes, try "ifca" or "protonorm", and compare with "alone".',
    ]
