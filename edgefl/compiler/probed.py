"""What running a copy of the user's module a few times reveals."""

import numpy as np
import torch
from torch import nn

from edgefl.compiler.graph import Shape
from edgefl.compiler.ids import id_channels, usable_ids
from edgefl.compiler.isolation import private_copy
from edgefl.compiler.layers import named_tensors, owner, running_layers
from edgefl.compiler.models.marks import FROZEN, SCALES_ITSELF
from edgefl.compiler.outputs import Chooser
from edgefl.compiler.side_effects import check_batch_independence, check_loss, check_side_effects
from edgefl.objectives import Known, Objective
from edgefl.support.plaintext import listed
from edgefl_broker import log
from edgefl_broker.errors import EdgeflError

_PROBE_BATCH = 3
_LEAST_SHARE = 1e-30


class ProbedModule:
    """The module with its tensors sorted into weights, buffers and constants, and its head found."""

    def __init__(
        self, module: nn.Module, shape: Shape, outputs: int, objective: Objective, cached_features: bool
    ) -> None:
        self.objective = objective
        self.module, self.shape, self.outputs, self.cached_features = (
            private_copy(module),
            shape,
            outputs,
            cached_features,
        )
        with torch.no_grad():
            for parameter in self.module.parameters():  # a layer that starts at zero would hide what comes before it
                parameter.add_(torch.randn_like(parameter), alpha=0.01)
        self._start = {name: buffer.clone() for name, buffer in self.module.named_buffers()}
        sizes = {name: np.size(each) for name, each in objective.constants(outputs, Known()).items()}
        self.given = {"<mean>": shape[0], "<deviation>": shape[0]} | sizes  # constants that are not the module's
        self._choose = Chooser(objective, shape, outputs)
        self._unused: set[nn.Module] = set()
        self._softmax_modes: set[bool] = set()
        self._learn_samples()
        self._find_softmax()
        self._check_behaviour()
        self._freeze_unused()
        head = self._find_head()
        if cached_features:
            if head is None:
                raise EdgeflError("To train only its head, the model's scores must come from a last nn.Linear layer.")
            self.module.requires_grad_(False)
            head.requires_grad_(True)
        self.head = head if head is not None and all(each.requires_grad for each in head.parameters()) else None
        self.weights = [name for name, parameter in self.module.named_parameters() if parameter.requires_grad]
        if not self.weights:
            raise EdgeflError("The model has nothing to train: it has no parameters, or all are frozen or unused.")
        self.buffers, self.batch_statistics = ([], False) if cached_features else self._watch_training()
        self.constants = [name for name in named_tensors(self.module) if name not in {*self.weights, *self.buffers}]

    def samples(self, count: int) -> torch.Tensor:
        """Random samples: positive ones for a model that needs them, such as one that takes logarithms."""
        x = torch.randn(count, *self.shape) if self._signed else 1 + torch.rand(count, *self.shape)
        if self.ids.any():
            x[:, self.ids] = torch.randint(*self._id_range, x.shape).float()[:, self.ids]
        return x

    def reset(self, *, training: bool) -> None:
        """Set the mode, with frozen normalisation layers always evaluating, and undo what running changed."""
        self.module.train(training)
        for layer in self.module.modules():
            own = list(layer.parameters(recurse=False))
            frozen = getattr(layer, FROZEN, False) or (bool(own) and not any(each.requires_grad for each in own))
            if frozen and getattr(layer, "track_running_stats", False):
                layer.eval()
        for name, buffer in self.module.named_buffers():
            buffer.detach().copy_(self._start[name])

    def run(self, x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The outputs and the features: the last Linear layer's input, or without one the outputs again."""
        scores, calls = self._run(x)
        return scores, calls[-1][1] if calls else scores

    def _run(self, x: torch.Tensor) -> tuple[torch.Tensor, list[tuple[nn.Linear, torch.Tensor, torch.Tensor]]]:
        calls = []

        def note(layer: nn.Linear, args: tuple[torch.Tensor, ...], output: torch.Tensor) -> None:
            if args and args[0].shape[:-1].numel() == len(x) and layer not in self._unused:
                calls.append((layer, args[0], output))

        hooks = [layer.register_forward_hook(note) for layer in self.module.modules() if isinstance(layer, nn.Linear)]
        try:
            with running_layers(self.module) as layers:
                scores = self.module(x)
        except EdgeflError:
            raise
        except Exception as error:
            raise EdgeflError(
                f"{layers[-1]} failed on a batch of {len(x)} samples of shape {list(self.shape)}: "
                f"{type(error).__name__}: {error}"
            ) from error
        finally:
            for hook in hooks:
                hook.remove()
        scores = self._choose(scores, len(x))
        return scores.clamp(min=_LEAST_SHARE).log() if self.module.training in self._softmax_modes else scores, calls

    def _learn_samples(self) -> None:
        """What samples the module can take: which channels are ids, and whether the rest may be negative."""
        self.reset(training=False)
        if self.objective.own_scaling and getattr(self.module, SCALES_ITSELF, False):
            raise EdgeflError('The model scales its readings itself. Remove data.normalize = "device".')
        self.ids = id_channels(self.module, self.shape)
        if self.ids.any():
            if self.objective.own_scaling:
                raise EdgeflError('The model takes ids, which data.normalize = "device" would scale. Set it to true.')
            self._id_range = usable_ids(self.module, self.shape)
        self._signed = True
        self._signed = bool(self.run(self.samples(_PROBE_BATCH))[0].isfinite().all())

    def _find_softmax(self) -> None:
        """The loss would apply a last softmax a second time, and learn next to nothing. Its logarithm undoes it."""
        for training in (True, False) if self.objective.labelled and not self.objective.own_loss else ():
            self.reset(training=training)
            scores = self.run(self.samples(_PROBE_BATCH))[0]
            if scores.min() >= 0 and torch.allclose(scores.sum(1), torch.ones(())):
                self._softmax_modes.add(training)

    def _check_behaviour(self) -> None:
        """Refuse what the module does that a graph of its outputs would leave out in silence."""
        for training in (True, False):
            self.reset(training=training)
            check_side_effects(self.module, lambda x: self.run(x)[0], self.samples(_PROBE_BATCH))
        self.reset(training=False)
        check_batch_independence(self.module, lambda x: self.run(x)[0], self.samples)
        if self.objective.own_loss:
            check_loss(self.objective, self.shape, self.outputs, self.given, self.run(self.samples(_PROBE_BATCH))[0])

    def _freeze_unused(self) -> None:
        """torch's optimisers pass over a parameter without a gradient, so it stays as it is here too."""
        self.reset(training=True)
        named = {name: each for name, each in self.module.named_parameters() if each.requires_grad}
        outputs = self.run(self.samples(_PROBE_BATCH))[0]
        reached = _leaves(outputs)
        unused = [name for name, each in named.items() if id(each) not in reached]
        for name in unused:
            named[name].requires_grad_(False)
        if unused and len(unused) < len(named):
            layers = {owner(self.module, name).name: None for name in unused}
            self._unused = {self.module.get_submodule(name) for name in layers}
            log.warning(
                "The model's outputs pass no gradient to %s: unused, or behind a detach(). Frozen, as torch leaves it.",
                listed([f'"{name}"' for name in unused]),
            )

    def _find_head(self) -> nn.Linear | None:
        self.reset(training=False)
        scores, calls = self._run(self.samples(_PROBE_BATCH))
        self.feature_width = calls[-1][0].in_features if calls else scores[0].numel()
        if not self.objective.labelled or not calls or calls[-1][0].out_features != self.outputs:
            return None
        layer, features, _ = calls[-1]
        own = [id(parameter) for parameter in (layer.weight, layer.bias) if parameter is not None]
        uses = [id(parameter) for _, parameter in self.module.named_parameters(remove_duplicate=False)]
        if any(uses.count(each) != 1 for each in own) or sum(call[0] is layer for call in calls) > 1:
            return None
        linear = nn.functional.linear(features, layer.weight, layer.bias).view_as(scores)
        return layer if torch.equal(scores, linear) or torch.allclose(scores, linear.log_softmax(1)) else None

    def _watch_training(self) -> tuple[list[str], bool]:
        """The buffers that training changes, and whether a step depends on which samples share a batch."""
        x, outcomes = self.samples(_PROBE_BATCH), []
        for batch in (x, torch.cat([x[:1], 3 * x[1:] + 1])):
            self.reset(training=True)
            torch.default_generator.manual_seed(0)  # the same dropout both times
            outcomes.append(self.run(batch.clone())[0][0])
        changed = [name for name, buffer in self.module.named_buffers() if not torch.equal(buffer, self._start[name])]
        return changed, bool(changed) or not torch.allclose(outcomes[0], outcomes[1])


def _leaves(tensor: torch.Tensor) -> set[int]:
    """The ids of the parameters that autograd can reach from here."""
    seen, waiting = set(), [tensor.grad_fn]
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            seen.add(node)
            waiting += [earlier for earlier, _ in node.next_functions]
    return {id(node.variable) for node in seen if hasattr(node, "variable")}
