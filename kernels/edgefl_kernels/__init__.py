"""Numba kernels for federated learning: NumPy in and out, usable without the rest of edgefl.

Names load on first use, because importing Numba costs a small board much of its memory.
Quantization and the distances to one reference never import it.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from edgefl_kernels._aggregation import (
        accumulate as accumulate,
        accumulate_clipped as accumulate_clipped,
        accumulate_many as accumulate_many,
        update_norm as update_norm,
    )
    from edgefl_kernels._alignment import align_prototypes as align_prototypes
    from edgefl_kernels._divergence import weight_divergence as weight_divergence
    from edgefl_kernels._emd import histogram_emd as histogram_emd, label_emd as label_emd
    from edgefl_kernels._herding import herding_order as herding_order
    from edgefl_kernels._pairwise_emd import pairwise_label_emd as pairwise_label_emd
    from edgefl_kernels._quantization import Quantized as Quantized, dequantize as dequantize, quantize as quantize
    from edgefl_kernels._robust import median as median, trimmed_mean as trimmed_mean

_MODULES = {
    "_aggregation": ("accumulate", "accumulate_clipped", "accumulate_many", "update_norm"),
    "_alignment": ("align_prototypes",),
    "_divergence": ("weight_divergence",),
    "_emd": ("histogram_emd", "label_emd"),
    "_herding": ("herding_order",),
    "_pairwise_emd": ("pairwise_label_emd",),
    "_quantization": ("Quantized", "dequantize", "quantize"),
    "_robust": ("median", "trimmed_mean"),
}

if not TYPE_CHECKING:  # hidden so that a misspelt name stays a type error
    __all__ = sorted(name for names in _MODULES.values() for name in names)

    def __getattr__(name: str) -> object:
        for module, names in _MODULES.items():
            if name in names:
                return getattr(import_module(f"{__name__}.{module}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
