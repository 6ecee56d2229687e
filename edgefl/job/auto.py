"""What `strategy.name = "auto"` and `model.source = "auto"` stand for in a job."""

from typing import TYPE_CHECKING

from edgefl.job.model import ModelTable
from edgefl.job.table import AUTO

if TYPE_CHECKING:
    from edgefl.job.job import Job

RIDGE, GRADIENT_MODEL = "ridge", "mlp"
WITHOUT_A_MODEL = "fedavg"  # the strategy of a job that names only its data


def automatic_strategy(job: "Job") -> str:
    if job.training.model_fields_set:
        return "fedavg"
    return "soap" if job.models or _names_a_model(job.model) or _needs_gradients(job) else WITHOUT_A_MODEL


def automatic_source(strategy: str) -> str:
    """Only ridge regression takes frozen features."""
    return AUTO if strategy == RIDGE else GRADIENT_MODEL


def _names_a_model(model: ModelTable) -> bool:
    """Weights, layers and options are those of a network too, which then is the `mlp`."""
    options = model.args.keys() - {"features"}
    named = "source" in model.model_fields_set and model.source != AUTO
    return named or bool(model.weights or model.train or model.front_end or options)


def _needs_gradients(job: "Job") -> bool:
    """Whether some key would do nothing without them."""
    strategy, fleet = job.strategy, job.fleet
    return any(
        (
            job.privacy.wanted,
            job.objective.loss or job.objective.balance,
            job.data.crop or job.data.flip,
            strategy.head != "trained" or strategy.personalize or strategy.aggregate != "mean",
            (strategy.model_extra or {}).keys() & {"learning_rate", "weight_decay", "batch_size"},
            fleet.keep_best or fleet.early_stopping,
        )
    )
