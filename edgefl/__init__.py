"""Federated learning for fleets of small devices whose data differ.

Names load on first use, so that a device never imports what only a coordinator needs.
"""

from importlib import import_module
from typing import TYPE_CHECKING

import edgefl_device  # noqa: F401  (turns ONNX Runtime's telemetry off)
from edgefl.extras import explained_imports
from edgefl_broker.errors import EdgeflError

if TYPE_CHECKING:
    from edgefl.demonstration import demo
    from edgefl.joining import join
    from edgefl.prediction import predict
    from edgefl.result import Result
    from edgefl.serving import serve
    from edgefl.simulation.simulate import simulate
    from edgefl.starter import init

__all__ = ["EdgeflError", "Result", "demo", "init", "join", "predict", "serve", "simulate"]

_HOMES = {
    "Result": "result",
    "demo": "demonstration",
    "init": "starter",
    "join": "joining",
    "predict": "prediction",
    "serve": "serving",
    "simulate": "simulation.simulate",
}

if not TYPE_CHECKING:  # hidden so that a misspelt name stays a type error

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        with explained_imports():
            return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
