"""A loss that the user wrote: `objective.loss = "loss.py:focal"`."""

from typing import TYPE_CHECKING

from edgefl.support.usercode import load_object
from edgefl_broker.errors import EdgeflError

if TYPE_CHECKING:
    from torch import Tensor


class OwnLoss:
    def __init__(self, source: str) -> None:
        self._name, self._function = source.rpartition(":")[2], load_object(source)
        self._takes_indices: bool | None = None

    def __call__(self, outputs: "Tensor", targets: "Tensor") -> "Tensor":
        """Each sample's. A loss for each of a sample's outputs is averaged."""
        import torch

        try:
            losses = self._function(outputs, targets)
        except EdgeflError:
            raise
        except Exception as error:
            raise EdgeflError(
                f"objective.loss: {self._name} failed on outputs of shape {list(outputs.shape)} and targets of shape "
                f"{list(targets.shape)}: {type(error).__name__}: {error}"
            ) from error
        allowed = (len(outputs),), (len(outputs), 1), outputs.shape
        if not isinstance(losses, torch.Tensor) or losses.shape not in allowed:
            got = f"the shape {list(losses.shape)}" if isinstance(losses, torch.Tensor) else type(losses).__name__
            raise EdgeflError(
                f"objective.loss: {self._name} must return a loss for each sample, but for {len(outputs)} samples it "
                f'returned {got}. Give torch\'s own losses reduction="none".'
            )
        return losses if losses.ndim == 1 else losses.flatten(1).mean(1)

    def of_classes(self, outputs: "Tensor", one_hot: "Tensor") -> "Tensor":
        """It gets class numbers, as torch's losses do, unless it only works on one-hot rows."""
        if self._takes_indices is None:
            self._takes_indices = self._works_on_indices(outputs.shape[1])
        return self(outputs, one_hot.argmax(1) if self._takes_indices else one_hot)

    def _works_on_indices(self, classes: int) -> bool:
        import torch

        labels = torch.arange(classes + 1) % classes  # with as many samples as classes, either form would broadcast
        outputs = torch.randn(len(labels), classes)
        try:
            self(outputs, labels)
        except EdgeflError as error:
            try:
                self(outputs, torch.eye(classes)[labels])
            except EdgeflError:
                raise error from error.__cause__
            return False
        return True
