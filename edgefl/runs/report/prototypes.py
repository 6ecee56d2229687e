"""How far apart the class prototypes lie, before and after ProtoNorm's alignment."""

from collections.abc import Iterator

import numpy as np

from edgefl.runs.report.drawing import NAMED, finish, heat_map
from edgefl.runs.report.parts import Chart, Section
from edgefl.runs.report.run import Run
from edgefl.support.plaintext import counted


def prototype_section(run: Run) -> Section:
    raw, final = run.details.get("raw_prototypes"), run.details.get("prototypes")
    if raw and raw != final:
        charts = [*_cosines(raw, "Before alignment", run), *_cosines(final or [], "After alignment", run)]
    else:
        charts = [*_cosines(final or [], "Without alignment", run)]
    return Section("Separation of the prototypes", charts)


def _cosines(prototypes: list[list[float] | None], title: str, run: Run) -> Iterator[Chart]:
    rows = zip(run.class_names(len(prototypes)), prototypes, strict=False)
    known = {name: row for name, row in rows if row and any(row) and np.isfinite(np.array(row, float)).all()}
    if len(known) < 2:
        return
    vectors = np.array(list(known.values()))
    vectors = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    cosines = vectors @ vectors.T
    angles = np.degrees(np.arccos(np.clip(cosines[np.triu_indices(len(known), 1)], -1, 1)))
    names = list(known) if len(known) <= NAMED else counted(len(known), "class", "classes")
    caption = (
        "The cosine between each two classes' prototypes; red pairs are easily confused. "
        f"The closest two are {angles.min():.0f}° apart, and the mean is {angles.mean():.0f}°."
    )
    yield finish(heat_map(cosines, names, names, "RdBu_r", (-1, 1), ("Class", "Class", "Cosine")), title, caption)
