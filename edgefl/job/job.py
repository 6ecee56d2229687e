"""The tables of a job file, with their defaults and bounds."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, ValidationInfo, model_validator

from edgefl.job.data import DataTable
from edgefl.job.split import SplitTable
from edgefl.job.table import JobPath, Table, resolve
from edgefl_broker.protocol.recipe import Optimizer, Recipe
from edgefl_broker.protocol.topics import checked_name
from edgefl_device.sizes import parse_size

Codec = Literal["float32", "int8", "int4"]
BITS: dict[Codec, int] = {"float32": 32, "int8": 8, "int4": 4}


def _resolve_code(source: str, info: ValidationInfo) -> str:
    """Make the file in "file.py:name" absolute, and leave a built-in name alone."""
    file, colon, name = source.rpartition(":")
    return f"{resolve(file, info)}:{name}" if colon else source


Code = Annotated[str, AfterValidator(_resolve_code)]
Count = Annotated[int, Field(ge=1, le=2**31 - 1, strict=True)]
ModelName = Annotated[str, AfterValidator(lambda name: checked_name(name, "a model's name"))]
Size = Annotated[int, BeforeValidator(parse_size)]


class ModelTable(Table):
    source: Code = "mlp"
    args: dict[str, Any] = Field(default_factory=dict)
    weights: JobPath | None = None
    train: tuple[str, ...] = ()


class ListedModel(ModelTable):
    """One of several architectures, for a strategy whose devices keep their own models."""

    devices: tuple[str, ...] = ()
    min_memory: Size | None = None


class TrainingTable(Table):
    epochs: Count = 1
    batch_size: Count = 32
    optimizer: Literal["sgd", "adam"] = "sgd"
    learning_rate: float = Field(default=0.01, ge=0, le=1e6)
    momentum: float = Field(default=0.0, ge=0, lt=1)
    weight_decay: float = Field(default=0.0, ge=0, le=1e6)
    learning_rate_decay: float = Field(default=1.0, gt=0, le=1)

    @model_validator(mode="after")
    def _momentum_needs_sgd(self) -> Self:
        if self.momentum and self.optimizer == "adam":
            raise ValueError('momentum is for optimizer = "sgd"; Adam has its own. Remove it, or set it to 0')
        return self


class StrategyTable(Table):
    """Other keys are the named strategy's own, and are checked when it is built."""

    model_config = ConfigDict(extra="allow")

    name: Code = "fedavg"
    head: Literal["trained", "closed-form"] = "trained"
    head_shrinkage: float = Field(default=1e-3, gt=0)
    aggregate: Literal["mean", "clip", "median", "trimmed-mean"] = "mean"
    max_norm: float = Field(default=1.0, gt=0)
    trim: float = Field(default=0.2, ge=0, lt=0.5)


class FleetTable(Table):
    min_devices: Count = 1
    min_updates: Count = 1
    fraction: float = Field(default=1.0, gt=0, le=1)
    round_timeout: float = Field(default=120.0, gt=0, le=1e7)
    heartbeat: int = Field(default=5, ge=1, le=3600)
    codec: Codec = "int8"
    codec_down: Codec = "float32"
    evaluate_every: Count = 1
    share_histograms: bool = False
    max_devices: Count = 10_000
    max_samples: Count = 1_000_000

    @model_validator(mode="after")
    def _limits_agree(self) -> Self:
        if max(self.min_devices, self.min_updates) > self.max_devices:
            raise ValueError("min_devices and min_updates cannot be above max_devices")
        return self


class Job(Table):
    name: Annotated[str, AfterValidator(lambda name: checked_name(name, "a job's name"))] = "job"
    rounds: Count = 10
    seed: int = Field(default=0, ge=0, le=2**32 - 1)
    model: ModelTable = ModelTable()
    models: dict[ModelName, ListedModel] = Field(default_factory=dict)
    data: DataTable = DataTable()
    split: SplitTable = SplitTable()
    training: TrainingTable = TrainingTable()
    strategy: StrategyTable = StrategyTable()
    fleet: FleetTable = FleetTable()
    folder: Path = Field(default_factory=Path.cwd, exclude=True)  # what relative paths start from; not a key

    @model_validator(mode="after")
    def _one_way_to_name_models(self) -> Self:
        if self.models and self.model != ModelTable():
            raise ValueError("give either [model] or [models.NAME] tables, not both")
        return self

    @property
    def architectures(self) -> dict[str, ModelTable]:
        return dict(self.models) or {"model": self.model}

    def recipe(self, round_: int = 1) -> Recipe:
        """How devices train in that round."""
        training = self.training
        return Recipe(
            epochs=training.epochs,
            batch_size=training.batch_size,
            optimizer=Optimizer[training.optimizer.upper()],
            learning_rate=training.learning_rate * training.learning_rate_decay ** max(round_ - 1, 0),
            momentum=training.momentum,
            weight_decay=training.weight_decay,
            crop=self.data.crop,
            flip=self.data.flip,
        )
