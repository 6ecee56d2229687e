"""A private copy of the user's module, and what running it a few times reveals."""

import copy
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain

import torch
from torch import nn
from torch.autograd.grad_mode import _force_original_view_tracking
from torch.nn.attention import SDPBackend, sdpa_kernel

from edgefl.compiler.graph import Shape
from edgefl.compiler.layers import running_layers
from edgefl.compiler.models.pretrained import FROZEN
from edgefl.objectives import Objective
from edgefl_broker.errors import EdgeflError

_PROBE_BATCH = 3


@contextmanager
def plain_torch() -> Iterator[None]:
    """Seeded, with gradients on, and without the fused kernels that hide their steps."""
    fast_path, mkldnn = torch.backends.mha.get_fastpath_enabled(), torch.backends.mkldnn.enabled
    torch.backends.mha.set_fastpath_enabled(False)
    torch.backends.mkldnn.enabled = False  # type: ignore[assignment]
    try:
        with torch.random.fork_rng(devices=[]), torch.enable_grad(), sdpa_kernel(SDPBackend.MATH):
            torch.default_generator.manual_seed(0)
            with _force_original_view_tracking(True):  # or autograd undoes writes to a view by their strides
                yield
    finally:
        torch.backends.mha.set_fastpath_enabled(fast_path)
        torch.backends.mkldnn.enabled = mkldnn


def named_tensors(module: nn.Module) -> dict[str, torch.Tensor]:
    """Parameters, then buffers; tied ones once."""
    return dict(chain(module.named_parameters(), module.named_buffers()))


class ProbedModule:
    """The module with its tensors sorted into weights, buffers and constants, and its head found."""

    def __init__(
        self, module: nn.Module, shape: Shape, outputs: int, objective: Objective, cached_features: bool
    ) -> None:
        self.objective = objective
        self.module, self.shape, self.outputs, self.cached_features = _copy(module), shape, outputs, cached_features
        with torch.no_grad():
            for parameter in self.module.parameters():  # a layer that starts at zero would hide what comes before it
                parameter.add_(torch.randn_like(parameter), alpha=0.01)
        self._start = {name: buffer.clone() for name, buffer in self.module.named_buffers()}
        self._signed = True
        self.reset(training=False)
        self._signed = bool(self.run(self.samples(_PROBE_BATCH))[0].isfinite().all())
        head = self._find_head()
        if cached_features:
            if head is None:
                raise EdgeflError("To train only its head, the model's scores must come from a last nn.Linear layer.")
            self.module.requires_grad_(False)
            head.requires_grad_(True)
        self.head = head if head is not None and all(each.requires_grad for each in head.parameters()) else None
        self.weights = [name for name, parameter in self.module.named_parameters() if parameter.requires_grad]
        if not self.weights:
            raise EdgeflError("The model has nothing to train: it has no parameters, or all are frozen.")
        self.buffers, self.batch_statistics = ([], False) if cached_features else self._watch_training()
        self.constants = [name for name in named_tensors(self.module) if name not in {*self.weights, *self.buffers}]

    def samples(self, count: int) -> torch.Tensor:
        """Random samples: positive ones for a model that needs them, such as one that takes logarithms."""
        return torch.randn(count, *self.shape) if self._signed else 1 + torch.rand(count, *self.shape)

    def reset(self, *, training: bool) -> None:
        """Set the mode, with frozen normalisation layers always evaluating, and undo what running changed."""
        self.module.train(training)
        for layer in self.module.modules():
            own = list(layer.parameters(recurse=False))
            frozen = not any(each.requires_grad for each in own) if own else getattr(layer, FROZEN, False)
            if frozen and getattr(layer, "track_running_stats", False):
                layer.eval()
        for name, buffer in self.module.named_buffers():
            buffer.detach().copy_(self._start[name])

    def run(self, x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The scores and the features: the last Linear layer's input, or without one the scores again."""
        scores, calls = self._run(x)
        return scores, calls[-1][1] if calls else scores

    def _run(self, x: torch.Tensor) -> tuple[torch.Tensor, list[tuple[nn.Linear, torch.Tensor, torch.Tensor]]]:
        calls = []

        def note(layer: nn.Linear, args: tuple[torch.Tensor, ...], output: torch.Tensor) -> None:
            if args and args[0].shape[:-1].numel() == len(x):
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
        if not isinstance(scores, torch.Tensor) or scores.shape != (len(x), self.outputs):
            got = (
                f"the shape {list(scores.shape)}" if isinstance(scores, torch.Tensor) else f"a {type(scores).__name__}"
            )
            raise EdgeflError(
                f"The model must return one tensor with {self.outputs} {self.objective.outputs_are} for each sample, "
                f"but for {len(x)} samples it returned {got}."
            )
        return scores, calls

    def _find_head(self) -> nn.Linear | None:
        self.reset(training=False)
        scores, calls = self._run(self.samples(_PROBE_BATCH))
        self.feature_width = calls[-1][0].in_features if calls else self.outputs
        if self.outputs > 1 and scores.min() >= 0 and torch.allclose(scores.sum(1), torch.ones(())):
            logging.getLogger("edgefl").warning("The model ends in softmax. It will learn much faster without it.")
        if not calls or calls[-1][0].out_features != self.outputs:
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


def _copy(module: nn.Module) -> nn.Module:
    if any(isinstance(layer, torch.jit.ScriptModule) for layer in module.modules()):
        raise EdgeflError("The model holds TorchScript. Give the plain module, without torch.jit.script or trace.")
    # torch refuses to copy computed tensors, such as the one that weight_norm leaves on its layer.
    attributes = [value for layer in module.modules() for value in vars(layer).values()]
    computed = {id(each): each.detach() for each in attributes if isinstance(each, torch.Tensor) and each.grad_fn}
    try:
        return copy.deepcopy(module, computed).to("cpu", torch.float32)
    except (TypeError, RuntimeError) as error:
        raise EdgeflError(
            f"The model cannot be copied: {error}. Keep files and locks out of its attributes."
        ) from error
