"""ProFed's split (arXiv 2503.20618): data is IID within a region and skewed between regions."""

import math

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from edgefl.job.split import SplitTable
from edgefl.simulation.splits import label_skew
from edgefl.simulation.splits.dealing import Indices, consecutive
from edgefl_broker.errors import EdgeflError


def device_regions(table: SplitTable) -> Indices:
    """The region of each device."""
    if table.regions > table.devices:
        raise EdgeflError(
            f"{table.devices} devices cannot fill {table.regions} regions. Raise split.devices or lower split.regions."
        )
    return consecutive(table.devices, table.regions)


def sample_regions(labels: Indices, table: SplitTable, rng: Generator) -> Indices:
    """The region of each sample."""
    if table.skew == "iid":
        return label_skew.iid(labels, table.regions, rng)
    if table.skew == "dirichlet":
        return label_skew.dirichlet(labels, table.regions, table.alpha, rng, key="regions")
    classes = int(labels.max()) + 1
    if table.regions > classes:
        raise EdgeflError(
            f"Hard skew gives each region classes of its own, but there are {table.regions} regions and {classes} "
            'classes. Lower split.regions, or set split.skew = "dirichlet".'
        )
    return consecutive(classes, table.regions)[labels]


def lay_out(regions: Indices, rng: Generator) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Region centres in rows on the unit square, and device positions that lie nearest to their own centre."""
    count = int(regions.max()) + 1
    row = consecutive(count, round(math.sqrt(count)))
    widths = np.bincount(row)
    column = np.arange(count) - np.searchsorted(row, row)
    centres = np.column_stack([(column + 0.5) / widths[row], 1 - (row + 0.5) / len(widths)])
    radius = 0.45 / max(widths.max(), len(widths)) * np.sqrt(rng.random(len(regions)))
    angle = 2 * np.pi * rng.random(len(regions))
    return centres, centres[regions] + radius[:, None] * np.column_stack([np.cos(angle), np.sin(angle)])
