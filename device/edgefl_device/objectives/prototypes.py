"""Each class's features, for the strategies that need labels: pulling them toward prototypes, and their statistics."""

import numpy as np

from edgefl_broker.errors import TellableError
from edgefl_broker.protocol.replies import Section
from edgefl_broker.protocol.tasks import Option
from edgefl_device.objectives.base import Outputs
from edgefl_device.program import Program
from edgefl_device.support.payloads import Floats, to_bytes


def prototype_tables(program: Program, prototypes: Floats | None, weight: float) -> list[Floats]:
    """The `prototypes` and `pull` inputs of each class, if the program has them."""
    if not program.prototypes:
        if prototypes is not None and weight:
            raise TellableError("This program was compiled without the prototype loss, and cannot train towards them.")
        return []
    classes, width = program.outputs, program.feature_width
    table = np.full((classes, width), np.nan) if prototypes is None else prototypes
    if table.shape != (classes, width):
        raise TellableError(f"The model needs {classes} prototypes of width {width}, not {table.shape}.")
    known = ~np.isnan(table).any(axis=1, keepdims=True)
    return [np.where(known, rows, 0).astype(np.float32) for rows in (table, weight / width)]


def class_statistics(outputs: Outputs, program: Program, options: Option) -> dict[Section, bytes]:
    """The mean feature of each class that is held and, if asked, the counts and Σ (f − mean)(f − mean)ᵀ."""
    classes, width = program.outputs, program.feature_width
    counts, sums = np.zeros(classes, dtype=np.intp), np.zeros((classes, width))
    products = np.zeros((width, width)) if Option.FEATURE_SCATTER in options else None
    for targets, _, features in outputs:
        labels, wide = targets.argmax(axis=1), features.astype(np.float64)
        counts += np.bincount(labels, minlength=classes)
        for label in np.unique(labels):
            sums[label] += wide[labels == label].sum(axis=0)
        if products is not None:
            products += wide.T @ wide
    held = np.flatnonzero(counts)
    means = sums[held] / counts[held, None]
    sections = {Section.HELD_CLASSES: to_bytes(held, "<u4"), Section.CLASS_MEANS: to_bytes(means)}
    if Option.LABEL_COUNTS in options:
        sections[Section.LABEL_COUNTS] = to_bytes(counts, "<u4")
    if products is not None:
        sections[Section.FEATURE_SCATTER] = to_bytes((products - means.T @ sums[held])[np.triu_indices(width)])
    return sections
