"""From a [split] table to the samples of each device."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.random import Generator

from edgefl.job.split import SplitTable
from edgefl.simulation.splits import label_skew, regions
from edgefl.simulation.splits.dealing import Indices, deal_within
from edgefl.simulation.splits.ids import ids_from_names, numbered_ids
from edgefl_broker.errors import EdgeflError
from edgefl_device.data.samples import Samples
from edgefl_device.data.targets import ANOMALY


@dataclass(frozen=True, eq=False)
class Split:
    """Each device's samples as ascending positions, so that a log stays in time order. Only ProFed fills the rest."""

    devices: dict[str, Indices]
    regions: dict[str, int] = field(default_factory=dict)
    positions: dict[str, tuple[float, float]] = field(default_factory=dict)
    region_centres: list[tuple[float, float]] = field(default_factory=list)


def split_samples(samples: Samples, table: SplitTable, seed: int) -> Split:
    """Give every sample to one device, and every device at least one sample."""
    if table.kind in ("group", "files"):
        return _by_group(samples, table.groups_per_device)
    if table.devices > len(samples):
        raise EdgeflError(f"{len(samples):,} samples cannot fill {table.devices:,} devices. Lower split.devices.")
    rng = np.random.default_rng(seed)
    ids = numbered_ids(table.devices)
    codes, names = (samples.labels, samples.classes) if samples.answers is None else _ranges(samples, table)
    present, labels = np.unique(codes, return_inverse=True)
    if table.kind == "regions":
        return _by_region(labels, ids, table, rng)
    return Split(_gather(_by_label(labels, [names[c] for c in present], table, rng), ids))


def _ranges(samples: Samples, table: SplitTable) -> tuple[Indices, Sequence[str]]:
    """In place of classes, ten ranges of the first target, each with as many samples."""
    if table.kind == "iid":
        return np.zeros(len(samples), dtype=np.intp), ["all"]
    if samples.classes == ANOMALY:
        raise EdgeflError(
            f'split.kind = "{table.kind}" deals by labels, which an anomaly detector does not learn from. '
            'Choose "iid", "group" or "files".'
        )
    ranks = np.argsort(np.argsort(samples.targets(slice(None))[:, 0], kind="stable"))
    return ranks * 10 // len(ranks), [f"tenth {number + 1} of {samples.classes[0]}" for number in range(10)]


def _by_label(labels: Indices, names: Sequence[str], table: SplitTable, rng: Generator) -> Indices:
    match table.kind:
        case "classes":
            return label_skew.few_classes(labels, names, table.devices, table.classes_per_device, rng)
        case "shards":
            return label_skew.shards(labels, table.devices, table.shards_per_device, rng)
        case "dirichlet":
            return label_skew.dirichlet(labels, table.devices, table.alpha, rng)
        case "emd":
            return label_skew.given_emd(labels, table.devices, table.emd, rng)
        case "mixed":
            return label_skew.mixed(labels, table.devices, rng)
        case _:
            return label_skew.iid(labels, table.devices, rng)


def _by_region(labels: Indices, ids: Sequence[str], table: SplitTable, rng: Generator) -> Split:
    homes = regions.device_regions(table)
    owner = deal_within(labels, regions.sample_regions(labels, table, rng), homes, rng)
    centres, positions = regions.lay_out(homes, rng)
    return Split(
        devices=_gather(owner, ids),
        regions=dict(zip(ids, homes.tolist(), strict=True)),
        positions={device: (x, y) for device, (x, y) in zip(ids, positions.tolist(), strict=True)},
        region_centres=[(x, y) for x, y in centres.tolist()],
    )


def _by_group(samples: Samples, each: int) -> Split:
    if samples.groups is None:
        raise EdgeflError(
            "The data does not say which samples belong together. Name a table's column in data.group, "
            'give an .npz a "group" array, or choose another split.kind.'
        )
    present, owner = np.unique(samples.groups, return_inverse=True)
    if each > 1:
        return Split(_gather(owner // each, numbered_ids(math.ceil(len(present) / each))))
    return Split(_gather(owner, ids_from_names(samples.group_names[group] for group in present)))


def _gather(owner: Indices, ids: Sequence[str]) -> dict[str, Indices]:
    sizes = np.bincount(owner, minlength=len(ids))
    if empty := np.count_nonzero(sizes == 0):
        raise EdgeflError(
            f"This split leaves {empty:,} of {len(ids):,} devices without a sample: their classes or regions are too "
            "small to share. Lower split.devices."
        )
    return dict(zip(ids, np.split(np.argsort(owner, kind="stable"), np.cumsum(sizes)[:-1]), strict=True))
