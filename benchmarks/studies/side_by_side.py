"""A model as large as FedConcat's, for the control that does not train it."""

from collections.abc import Sequence

from torch import nn

from edgefl.compiler.models.built_in import lenet
from edgefl.strategies.concatenation import Concatenated


def ten_lenets(shape: Sequence[int], classes: int) -> nn.Module:
    return Concatenated([lenet(shape, classes) for _ in range(10)], "head")
