"""The errors of a model with several targets, whose units may differ."""

import statistics
from collections.abc import Iterator, Mapping
from typing import Any

from edgefl.objectives import shown
from edgefl.support.plaintext import printable

MOST_NAMED = 8


def by_target(summary: Mapping[str, Any]) -> dict[str, dict[str, float]]:
    """A forecast's steps are taken together. Empty for one target."""
    objective = summary.get("objective")
    steps: dict[str, list[Mapping[str, float]]] = {}
    for name, errors in summary.get("by_output", {}).items() if objective in ("regression", "forecast") else ():
        steps.setdefault(name.rpartition("+")[0] if objective == "forecast" else name, []).append(errors)

    def mean(each: list[Mapping[str, float]], key: str) -> float:
        power = 2 if key.endswith("rmse") else 1
        return float(statistics.fmean(errors[key] ** power for errors in each) ** (1 / power))

    return {name: {key: mean(each, key) for key in each[0]} for name, each in steps.items()} if len(steps) > 1 else {}


def beside_trivial(metric: str, errors: Mapping[str, float]) -> str:
    trivial = errors.get(f"trivial_{metric}")
    return shown(metric, errors[metric]) + ("" if trivial is None else f" (trivial {shown(metric, trivial)})")


def targets_in_words(targets: Mapping[str, Mapping[str, float]]) -> Iterator[str]:
    """The weakest first, where there are too many to name."""
    ranked = sorted(targets, key=lambda name: -targets[name]["rmse"] / (targets[name]["trivial_rmse"] or 1e-30))
    for name in targets if len(targets) <= MOST_NAMED else ranked[:MOST_NAMED]:
        errors = targets[name]
        yield f"{printable(name, 64)}: RMSE {beside_trivial('rmse', errors)}, MAE {beside_trivial('mae', errors)}."
