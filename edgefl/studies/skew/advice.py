"""What to try, given the skew. The advice follows docs/reference/results.md."""

import numpy as np

from edgefl.runs.skew.distances import LabelSkew, Skew, ValueSkew
from edgefl.runs.skew.findings import MILD, STRONG

_DRIFTED = 0.2  # mean drift, in standard deviations
_UNEQUAL = 10  # the most samples on a device over the fewest
_SOAP = 'Set strategy.name = "soap", with 50 to 100 rounds: it trains as if the data were pooled.'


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
        advice.append('Devices would take very unequal numbers of local steps. "fednova" corrects for that.')
    return advice


def _for_values(values: ValueSkew, labels_alike: bool) -> list[str]:
    if values.outliers:
        caveat = "" if labels_alike else " Different classes can also explain different values."
        return [f"Check the calibration, units and mounting of the sensors that stand out.{caveat}"]
    if labels_alike and np.mean(values.drift) > _DRIFTED:
        return [
            f"Values differ although labels are alike. {_SOAP} If one model still serves some devices badly, "
            "add strategy.personalize = 2."
        ]
    return []


def _for_labels(labels: LabelSkew) -> list[str]:
    if labels.emd.mean() < MILD:
        return [
            'Labels are spread alike, so strategy.name = "fedavg" will do. "soap" often does better, with less work.'
        ]
    advice = [
        _SOAP,
        'With any other strategy, set strategy.head = "closed-form": one more exchange fits the last layer to all.',
        "Compare: edgefl compare JOB --strategies soap,fedavg,fedavg+head=closed-form --out DIR",
    ]
    if labels.emd.mean() >= STRONG:
        advice.append('If a device only has to recognise its own classes, try "ifca", and compare with "alone".')
    return advice
