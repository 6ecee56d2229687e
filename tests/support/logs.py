"""A small machine's log, for jobs that do not classify."""

import numpy as np


def machine_log(path, rows=150, seed=0, faults=slice(0)):
    """Three channels that swing together, and two numbers that follow from them.

    In the `faults` one swings the other way, within its usual range, so only a model that has learned sees them.
    """
    random, phase = np.random.default_rng(seed), np.arange(rows) / 3
    x = np.column_stack([np.sin(phase), 5 + 2 * np.cos(phase), 0.5 * np.sin(phase) - 3]) + seed
    x[faults, 2] -= np.sin(phase[faults])
    x += random.normal(0, 0.05, x.shape)
    labels = np.zeros(rows)
    labels[faults] = 1
    table = np.column_stack([x, 2 * x[:, 0] - x[:, 1], x[:, 2] ** 2, labels])
    np.savetxt(path, table, fmt="%.5g", delimiter=",", header="a,b,c,u,v,label", comments="")
    return path


def lasting_fault(path, rows, loudness):
    """150 normal rows without labels. In so many more, noise is added, by each `loudness` in turn for nine rows."""
    table = np.loadtxt(machine_log(path, 1650), delimiter=",", skiprows=1)[: 150 + rows, :3]
    table[150:] += np.random.default_rng(1).normal(size=(rows, 3)) * np.resize(np.repeat(loudness, 9) - 1, (1, rows)).T
    np.savetxt(path, table, fmt="%.5g", delimiter=",", header="a,b,c", comments="")
    return path
