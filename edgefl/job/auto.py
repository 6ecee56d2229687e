"""What `strategy.name = "auto"` and `model.source = "auto"` stand for in a job."""

from collections.abc import Iterator
from typing import Protocol

from edgefl.job.data import DataTable
from edgefl.job.fleet import FleetTable
from edgefl.job.model import BACKBONE, ListedModel, ModelTable
from edgefl.job.objective import ObjectiveTable
from edgefl.job.privacy import PrivacyTable
from edgefl.job.strategy import StrategyTable
from edgefl.job.table import AUTO
from edgefl.job.training import TrainingTable

RIDGE, GRADIENT_MODEL = "ridge", "mlp"


class Tables(Protocol):
    objective: ObjectiveTable
    model: ModelTable
    models: dict[str, ListedModel]
    data: DataTable
    training: TrainingTable
    strategy: StrategyTable
    fleet: FleetTable
    privacy: PrivacyTable


def automatic_strategy(job: Tables) -> str:
    if job.training.model_fields_set:
        return "fedavg"
    soap_keys = (job.strategy.model_extra or {}).keys() & {"learning_rate", "weight_decay", "batch_size"}
    squeezed = job.fleet.codec in ("int4", "compact") or job.fleet.codec_down != "float32"  # sums bear no such rounding
    gradients = soap_keys or squeezed or any(keys_for_gradients(job))
    return "soap" if job.models or _names_a_model(job.model) or gradients else RIDGE


def automatic_source(strategy: str) -> str:
    """Only ridge regression takes frozen features."""
    return AUTO if strategy == RIDGE else GRADIENT_MODEL


def _names_a_model(model: ModelTable) -> bool:
    """Weights, layers and options are those of a network too, which then is the `mlp`. A backbone is only features."""
    options = model.args.keys() - {"features"}
    named = "source" in model.model_fields_set and model.source != AUTO and not model.source.startswith(BACKBONE)
    return named or bool(model.weights or model.train or model.front_end or options)


def keys_for_gradients(job: Tables) -> Iterator[str]:
    """Those of the job's keys that would do nothing without them."""
    strategy, fleet = job.strategy, job.fleet
    used = {
        "privacy.clip": job.privacy.clip != PrivacyTable().clip,
        "privacy.sampling_rate": job.privacy.sampling_rate != PrivacyTable().sampling_rate,
        "A detector's privacy.epsilon": job.privacy.epsilon is not None and job.objective.traits.needs_threshold,
        "objective.loss": job.objective.loss,
        "objective.balance": job.objective.balance,
        "data.crop": job.data.crop,
        "data.flip": job.data.flip,
        "model.train": job.model.train,
        "strategy.head": strategy.head != "trained",
        "strategy.personalize": strategy.personalize,
        "strategy.aggregate": strategy.aggregate != "mean",
        "fleet.keep_best": "keep_best" in fleet.model_fields_set and fleet.keep_best,
        "fleet.early_stopping": "early_stopping" in fleet.model_fields_set and fleet.early_stopping,
    }
    return (key for key, on in used.items() if on)
