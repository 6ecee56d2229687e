"""What joining gained each device, for the summary."""

from collections.abc import Iterable
from typing import Any

from edgefl.fleet.results import Evaluation
from edgefl_device.support.traits import Traits


def gains(evaluations: Iterable[Evaluation], traits: Traits) -> dict[str, dict[str, Any]]:
    """On its validation part. The gain is what the model that it keeps does better than one that it learns alone."""
    found: dict[str, dict[str, Any]] = {}
    for one in evaluations:
        found[one.device] = {"model": "personal" if traits.needs_threshold else "fleet", "gain": None}
        if own := one.comparison:
            alone, fleet, kept = (
                error**0.5 if traits.has_targets else 1 - error for error in (own.alone, own.fleet, own.own)
            )
            figures = {"alone": alone, "fleet": fleet, "kept": kept}
            figures["gain"] = alone - kept if traits.has_targets else kept - alone
            found[one.device] |= {key: float(f"{figure:.4g}") for key, figure in figures.items()}
            found[one.device] |= {"metric": "rmse" if traits.has_targets else "accuracy", "samples": one.samples}
            found[one.device] |= {"model": "personal"} if own.personal else {}
    return found
