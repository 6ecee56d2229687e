"""Splits that skew the labels. Each takes labels from 0 to C − 1, all present, and gives every sample a device."""

from collections.abc import Sequence

import numpy as np
from numpy.random import Generator

from edgefl.simulation.splits.dealing import Indices, apportion, consecutive, deal_counts, deal_within, sorted_by
from edgefl_broker.errors import EdgeflError

_DIRICHLET_LEAST = 10  # samples to an owner, as in NIID-Bench
_DIRICHLET_BUDGET = 4_000_000  # random shares to draw before giving up: about a second
_EMD_SLACK = 0.02  # lets 1.8 mean "one class each" on ten classes that are only nearly balanced


def iid(labels: Indices, devices: int, rng: Generator) -> Indices:
    return deal_within(labels, np.zeros_like(labels), np.zeros(devices, np.intp), rng)


def few_classes(labels: Indices, names: Sequence[str], devices: int, each: int, rng: Generator) -> Indices:
    """Device i holds class i mod C and others at random; a class is divided evenly among its holders (NIID-Bench)."""
    sizes = np.bincount(labels)
    classes = len(sizes)
    if each > classes:
        raise EdgeflError(f"split.classes_per_device is {each}, but the data has {classes} classes. Lower it.")
    if devices * each < classes:
        raise EdgeflError(
            f"{devices} devices with {each} classes each cannot hold all {classes} classes. "
            f"Raise split.devices to {-(-classes // each)} or split.classes_per_device to {-(-classes // devices)}."
        )
    rank = rng.random((devices, classes))  # a device takes its `each` lowest
    rank[np.arange(devices), np.arange(devices) % classes] = -1
    unheld = rng.permutation(np.arange(devices, classes))  # with fewer devices than classes, chance could miss these
    rank[np.arange(len(unheld)) % devices, unheld] = -1
    holds = rank.argsort(axis=1).argsort(axis=1) < each
    for name, size, holders in zip(names, sizes, holds.sum(axis=0), strict=True):
        if size < holders:
            raise EdgeflError(
                f"Class {name!r} has {size} samples, too few for the {holders} devices that would hold it. "
                "Lower split.devices or split.classes_per_device."
            )
    return deal_counts(labels, np.column_stack([apportion(n, holds[:, c]) for c, n in enumerate(sizes)]), rng)


def shards(labels: Indices, devices: int, each: int, rng: Generator) -> Indices:
    """Sort by label, cut into equal shards and deal them at random (McMahan et al., 2017)."""
    count = devices * each
    if count > len(labels):
        raise EdgeflError(
            f"{len(labels):,} samples cannot be cut into {count:,} shards. "
            "Lower split.devices or split.shards_per_device."
        )
    owner = np.empty(len(labels), np.intp)
    owner[sorted_by(labels, rng)] = (rng.permutation(count) % devices)[consecutive(len(labels), count)]
    return owner


def dirichlet(labels: Indices, owners: int, alpha: float, rng: Generator, *, key: str = "devices") -> Indices:
    """Each class in shares drawn from Dir(α), among the owners that hold less than their part so far (NIID-Bench)."""
    if len(labels) < _DIRICHLET_LEAST * owners:
        raise EdgeflError(
            f"A Dirichlet split needs {_DIRICHLET_LEAST} samples for each of its {owners:,} {key}, but the data has "
            f"{len(labels):,}. Lower split.{key}."
        )
    sizes = np.bincount(labels)
    draws = max(10, _DIRICHLET_BUDGET // (len(sizes) * max(owners, 400)))
    for _ in range(draws):
        counts = np.zeros((owners, len(sizes)), np.intp)
        held = np.zeros(owners, np.intp)
        for label, size in enumerate(sizes):
            takers = np.flatnonzero(held * owners < len(labels))
            counts[takers, label] = apportion(size, rng.dirichlet(np.full(len(takers), alpha)))
            held += counts[:, label]
        if held.min() >= _DIRICHLET_LEAST:
            return deal_counts(labels, counts, rng)
    raise EdgeflError(
        f"None of {draws} Dirichlet draws at alpha = {alpha:g} gave each of the {owners:,} {key} "
        f"{_DIRICHLET_LEAST} samples. Raise split.alpha or lower split.{key}."
    )


def given_emd(labels: Indices, devices: int, emd: float, rng: Generator) -> Indices:
    """Label shares (1 − λ)·population + λ·the device's own class, with λ set by the mean EMD (Zhao et al., 2018).

    With fewer devices than classes, each has several classes of its own. A device's size follows that of its own
    classes, which uses up the samples however unequal the classes are.
    """
    sizes = np.bincount(labels)
    groups = min(devices, len(sizes))
    device_groups = np.arange(devices) % groups
    own = np.arange(len(sizes)) % groups == np.arange(groups)[:, None]
    own_share = own @ sizes / len(labels)
    greatest = float(np.mean(2 * (1 - own_share[device_groups])))
    if emd > greatest + _EMD_SLACK:
        raise EdgeflError(
            f"split.emd is {emd:g}, but {devices} devices on these {len(sizes)} classes reach {greatest:.2f} at most. "
            "Lower it."
        )
    blend = emd / greatest if emd < greatest else 1.0
    shares = (1 - blend) * own_share[:, None] + blend * own
    counts = np.column_stack([apportion(size, shares[:, c]) for c, size in enumerate(sizes)])
    return deal_within(labels, deal_counts(labels, counts, rng), device_groups, rng)


def mixed(labels: Indices, devices: int, rng: Generator) -> Indices:
    """Half the labels IID on half the devices, and the rest by label (BHerd's third case; Luo et al., 2025)."""
    classes = int(labels.max()) + 1
    if min(devices, classes) < 2:
        raise EdgeflError(f"A mixed split needs 2 devices and 2 classes at least; here are {devices} and {classes}.")
    iid_devices, iid_classes = devices // 2, classes // 2
    groups = min(devices - iid_devices, classes - iid_classes)
    class_groups = np.pad(1 + consecutive(classes - iid_classes, groups), (iid_classes, 0))
    device_groups = np.pad(1 + consecutive(devices - iid_devices, groups), (iid_devices, 0))
    return deal_within(labels, class_groups[labels], device_groups, rng)
