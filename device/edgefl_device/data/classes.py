"""Class names, and how data sets that each know only some of them come to share one list."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from decimal import Decimal
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgefl_device.data.columns import reorder_targets
from edgefl_device.data.names import name_key, tidy
from edgefl_device.data.samples import Samples

UNLABELLED = -1

_MOST_FRACTIONS = 20
_INTEGER = re.compile(r"[+-]?[0-9]{1,100}(\.0*)?")
_NUMBER = re.compile(r"[+-]?[0-9]+(\.[0-9]*)?")
_ANY_NUMBER = re.compile(r"[+-]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][+-]?[0-9]+)?")


def class_name(name: str) -> str:
    """The label as it is shown: without stray spaces, and "3" for "3.0" or "03"."""
    name = tidy(name)
    return str(int(name.partition(".")[0])) if _INTEGER.fullmatch(name) else name


def class_key(name: str) -> str:
    """Equal for labels that name the same class."""
    return class_name(name_key(name))


def agree_classes(names: Iterable[str]) -> tuple[str, ...]:
    """Each class once, whatever the order of `names`: numbers by value, then the rest by alphabet.

    Of several spellings, the one nearest to plain lower case is shown.
    """
    ranked = sorted(set(map(class_name, names)), key=lambda name: (name == class_key(name), name))
    spellings = {class_key(name): name for name in ranked}
    return tuple(spellings[key] for key in sorted(spellings, key=_order))


def _order(key: str) -> tuple[bool, Decimal, str]:
    return (False, Decimal(key), key) if _NUMBER.fullmatch(key) else (True, Decimal(0), key)


def recode(codes: NDArray[Any], names: Sequence[str], agreed: Sequence[str]) -> NDArray[np.intp]:
    """Positions in `names` as positions in `agreed`; −1 for −1, and for a name that `agreed` lacks."""
    position = {class_key(name): index for index, name in enumerate(agreed)}
    table = np.array([*(position.get(class_key(name), UNLABELLED) for name in names), UNLABELLED], dtype=np.intp)
    recoded: NDArray[np.intp] = table[codes]
    return recoded


def resolve(codes: NDArray[Any], names: Sequence[str]) -> tuple[NDArray[np.intp], tuple[str, ...]]:
    """Positions in `names` as positions in a sorted list of the names that are used, and that list."""
    used = np.zeros(len(names) + 1, dtype=bool)
    used[codes] = True
    agreed = agree_classes(name for name, there in zip(names, used, strict=False) if there)
    return recode(codes, names, agreed), agreed


def is_number(name: str) -> bool:
    return _ANY_NUMBER.fullmatch(name) is not None


def are_numbers(names: Collection[str]) -> bool:
    """Whether these labels look like what a regression is to predict."""
    fractions = sum(is_number(name) and not name.lstrip("+-").isdecimal() for name in names)
    return fractions > _MOST_FRACTIONS and 2 * fractions > len(names)


def relabel(samples: Samples, classes: Sequence[str]) -> tuple[Samples, dict[str, int]]:
    """The samples that belong to one of `classes`, labelled by that list, and a count of each other class."""
    if samples.answers is not None:
        return reorder_targets(samples, classes), {}
    labels = recode(samples.labels, samples.classes, classes)
    foreign = (labels == UNLABELLED) & (samples.labels != UNLABELLED)
    counts = np.bincount(samples.labels[foreign])
    others = {samples.classes[label]: int(counts[label]) for label in np.flatnonzero(counts)}
    relabelled = replace(samples, labels=labels, classes=tuple(classes))
    return (relabelled.subset(np.flatnonzero(~foreign)) if others else relabelled), others
