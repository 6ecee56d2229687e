"""How a device is to train: the numbers that travel in a task."""

from dataclasses import dataclass
from enum import IntEnum


class Optimizer(IntEnum):
    SGD = 0
    ADAM = 1


@dataclass(frozen=True, kw_only=True)
class TrainingConfig:
    """The optimiser starts afresh in each task, and follows torch's SGD and Adam (0.9, 0.999, 1e-8)."""

    seed: int = 0  # 32 bits: decides the shuffle, dropout and augmentation
    epochs: int = 1
    batch_size: int = 32
    max_steps: int = 0  # 0: as many as the epochs take
    optimizer: Optimizer = Optimizer.SGD
    learning_rate: float = 0.01
    momentum: float = 0.0
    weight_decay: float = 0.0
    proximal: float = 0.0  # μ: adds μ·(w − w_start) to each gradient
    prototype_weight: float = 0.0  # λ: adds λ·mean((f(x) − t_y)²) to the loss
    crop: int = 0  # pad images by this many pixels and cut back at a random offset
    flip: bool = False  # mirror half of the images left to right
    clip: float = 0.0  # the longest that a batch's gradient may be; 0 is no limit
    label_offset: float = 0.0  # τ: in training, adds τ·log(the device's label shares) to the scores
