"""The job file's `[objective]` table."""

from typing import Literal

from pydantic import Field, field_validator, model_validator
from typing_extensions import Self

from edgefl.job.table import Code, Table
from edgefl_device.support.traits import TRAITS, Traits


class ObjectiveTable(Table):
    kind: Literal["classification", "regression", "forecast", "anomaly"] = "classification"
    loss: Code | None = None
    balance: bool = False
    quantile: float = Field(default=0.99, gt=0, le=1)
    margin: float = Field(default=1.5, gt=0, le=1e6)

    @property
    def traits(self) -> Traits:
        return TRAITS[self.kind]

    @field_validator("loss")
    @classmethod
    def _names_a_function(cls, loss: str | None) -> str | None:
        if loss is not None and ":" not in loss:
            raise ValueError('must name a function of (outputs, targets), as in "loss.py:focal"')
        return loss

    @model_validator(mode="after")
    def _keys_suit_the_kind(self) -> Self:
        if self.balance and not self.traits.has_classes:
            raise ValueError(f'objective.balance weighs classes, and "{self.kind}" has none. Remove it')
        for key in ("quantile", "margin"):
            if not self.traits.needs_threshold and getattr(self, key) != type(self).model_fields[key].default:
                raise ValueError(f'objective.{key} sets an alarm\'s threshold, so it needs kind = "anomaly"')
        return self
