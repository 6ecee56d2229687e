"""The job file's `[training]` table."""

import math
from typing import Literal

from pydantic import Field, model_validator
from typing_extensions import Self

from edgefl.job.table import Count, Table
from edgefl_broker.protocol.training import Optimizer, TrainingConfig


class TrainingTable(Table):
    epochs: Count = 1
    batch_size: Count = 32
    optimizer: Literal["sgd", "adam"] = "sgd"
    learning_rate: float = Field(default=0.01, ge=0, le=1e6)
    momentum: float = Field(default=0.0, ge=0, lt=1)
    weight_decay: float = Field(default=0.0, ge=0, le=1e6)
    learning_rate_decay: float = Field(default=1.0, gt=0, le=1)
    schedule: Literal["constant", "cosine"] = "constant"
    clip_norm: float | None = Field(default=None, ge=1e-9, le=1e9)
    label_offset: float = Field(default=0.0, ge=0, le=4)

    @model_validator(mode="after")
    def _momentum_needs_sgd(self) -> Self:
        if self.momentum and self.optimizer == "adam":
            raise ValueError('momentum is for optimizer = "sgd"; Adam has its own. Remove it, or set it to 0')
        return self

    def config(self, round_: int, rounds: int) -> TrainingConfig:
        done = max(round_ - 1, 0)
        rate = self.learning_rate * self.learning_rate_decay**done
        if self.schedule == "cosine":
            rate *= (1 + math.cos(math.pi * min(done, rounds - 1) / rounds)) / 2
        return TrainingConfig(
            epochs=self.epochs,
            batch_size=self.batch_size,
            optimizer=Optimizer[self.optimizer.upper()],
            learning_rate=rate,
            momentum=self.momentum,
            weight_decay=self.weight_decay,
            clip=self.clip_norm or 0.0,
            label_offset=self.label_offset,
        )
