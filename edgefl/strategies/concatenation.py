"""Several models' encoders side by side under one head: FedConcat's result as a torch module."""

from collections.abc import Sequence

import torch
from torch import nn

from edgefl.compiler import state_dict
from edgefl.fleet.fleet import Fleet
from edgefl.fleet.model import Model


class Concatenated(nn.Module):
    """`head_name` is the members' last linear layer. The new head starts as the sum of theirs."""

    def __init__(self, members: Sequence[nn.Module], head_name: str) -> None:
        super().__init__()
        self.members = nn.ModuleList(members).requires_grad_(False)
        self._head_name = head_name
        heads = [member.get_submodule(head_name).state_dict() for member in members]
        weight = torch.cat([head["weight"] for head in heads], dim=1)
        bias = sum((head["bias"] for head in heads if "bias" in head), torch.zeros(len(weight)))
        self.head = nn.Linear(weight.shape[1], len(weight))
        self.head.load_state_dict({"weight": weight, "bias": bias})

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        features: list[torch.Tensor] = []
        for member in self.members:
            with member.get_submodule(self._head_name).register_forward_pre_hook(lambda _, x: features.append(x[0])):
                member(x)
        scores: torch.Tensor = self.head(torch.cat(features, dim=1))
        return scores


def concatenated(models: Sequence[Model], head_name: str, fleet: Fleet) -> Concatenated:
    members = []
    for model in models:
        module = fleet.models.module()
        arrays = state_dict(model.program, module, model.values)
        module.load_state_dict({name: torch.tensor(array) for name, array in arrays.items()})
        members.append(module)
    return Concatenated(members, head_name)
