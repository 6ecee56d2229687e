"""A network for job.toml, unused until its [model] lines are uncommented. Only the coordinator runs this file."""

from torch import nn


def build(input_shape: tuple[int, ...], values: int, code: int = 4) -> nn.Module:
    """Any module that rebuilds a sample's values, through a layer too narrow to copy them."""
    return nn.Sequential(
        nn.Flatten(),
        nn.Linear(values, code),
        nn.Tanh(),
        nn.Linear(code, values),
    )
