"""Spectrograms as fixed layers of a model, so that every kind of device takes the raw signal."""

import math
from collections import OrderedDict
from collections.abc import Sequence

import torch
from torch import nn

from edgefl.job.model import FrontEndTable
from edgefl_broker.errors import EdgeflError

_FLOOR = 1e-5  # 50 dB below the normalised signal's mean power


class Spectrogram(nn.Module):
    """From [channels, time] to [channels × bands, frames]: log₁₀ of the power in each band of each Hann window.

    The Fourier transform is a strided convolution, which needs no operator that a microcontroller lacks.
    """

    waves: torch.Tensor
    filters: torch.Tensor | None

    def __init__(self, table: FrontEndTable, shape: Sequence[int]) -> None:
        super().__init__()
        self.hop, self.length = table.step, shape[-1]
        self.shape = spectrogram_shape(table, shape)
        window = torch.hann_window(table.frame, dtype=torch.float64)
        turns = torch.outer(torch.arange(table.frame // 2 + 1), torch.arange(table.frame)).double() / table.frame
        waves = torch.cat([(2 * math.pi * turns).cos(), (2 * math.pi * turns).sin()]) * window / window.norm()
        self.register_buffer("waves", waves[:, None].float(), persistent=False)
        self.register_buffer("filters", _mel_filters(table) if table.kind == "log-mel" else None, persistent=False)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        parts = nn.functional.conv1d(x.reshape(-1, 1, self.length), self.waves, stride=self.hop)
        real, imaginary = parts.square().chunk(2, 1)
        power = real + imaginary if self.filters is None else nn.functional.conv1d(real + imaginary, self.filters)
        return (power + _FLOOR).log10().reshape(-1, *self.shape)


class Rebuilding(nn.Module):
    """For an anomaly detector, which rebuilds the spectrogram rather than the signal: it gives both."""

    def __init__(self, front_end: Spectrogram, model: nn.Module) -> None:
        super().__init__()
        self.front_end, self.model = front_end, model

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        spectrogram = self.front_end(x)
        return torch.stack([self.model(spectrogram).reshape(spectrogram.shape), spectrogram], 1)


def spectrogram_shape(table: FrontEndTable, shape: Sequence[int]) -> tuple[int, int]:
    if len(shape) > 2 or shape[-1] < table.frame:
        raise EdgeflError(
            f"model.front_end takes samples of shape [channels, time] with {table.frame} or more time steps, not "
            f"{list(shape)}. Raise data.window, or lower model.front_end.frame."
        )
    bands = table.bands if table.kind == "log-mel" else table.frame // 2 + 1
    return math.prod(shape[:-1]) * bands, (shape[-1] - table.frame) // table.step + 1


def behind(front_end: Spectrogram, model: nn.Module, *, rebuilds: bool) -> nn.Module:
    """A plain Sequential, as every built-in is, keeps its layers' names. Another module is then named `model`."""
    if rebuilds:
        return Rebuilding(front_end, model)
    layers = dict(model._modules) if type(model) is nn.Sequential else {"model": model}
    return nn.Sequential(OrderedDict({"front_end": front_end, **layers}))


def _mel_filters(table: FrontEndTable) -> torch.Tensor:
    """Triangles spaced evenly on HTK's mel scale up to half the rate, each a weighted mean of its bins."""
    assert table.rate is not None
    top = 2595 * math.log10(1 + table.rate / 2 / 700)
    edges = 700 * (10 ** (torch.linspace(0, top, table.bands + 2, dtype=torch.float64)[:, None] / 2595) - 1)
    bins = torch.arange(table.frame // 2 + 1) * table.rate / table.frame
    low, centre, high = edges[:-2], edges[1:-1], edges[2:]
    filters = torch.minimum((bins - low) / (centre - low), (high - bins) / (high - centre)).clamp(min=0)
    if not filters.sum(1).all():
        raise EdgeflError(
            f"model.front_end: {table.bands} bands are too many for frames of {table.frame} at {table.rate:g} Hz: "
            "the lowest would be empty. Lower bands, or raise frame."
        )
    return (filters / filters.sum(1, keepdim=True))[:, :, None].float()
