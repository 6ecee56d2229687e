"""Federated learning for fleets of small devices whose data differ.

Names load on first use, so that a device never imports what only a coordinator needs.
"""

from importlib import import_module
from typing import TYPE_CHECKING

import edgefl_device  # noqa: F401  (turns ONNX Runtime's telemetry off)
from edgefl.extras import explained_imports

if TYPE_CHECKING:
    from edgefl.comparison import compare
    from edgefl.demonstration import demo
    from edgefl.firmware import measure_firmware, write_firmware
    from edgefl.joining import join
    from edgefl.prediction import predict
    from edgefl.profiling import compile_job, profile
    from edgefl.report import write_report
    from edgefl.result import Result
    from edgefl.serving import serve
    from edgefl.simulation.files import write_split
    from edgefl.simulation.simulate import simulate
    from edgefl.skew import measure_skew
    from edgefl.starter import init
    from edgefl.status import read_status
    from edgefl.web import Page, fetch_page
    from edgefl_broker.errors import EdgeflError
    from edgefl_broker.mosquitto import add_coordinator, add_devices, init_broker, renew_certificate, revoke_login

__all__ = [
    "EdgeflError",
    "Page",
    "Result",
    "add_coordinator",
    "add_devices",
    "compare",
    "compile_job",
    "demo",
    "fetch_page",
    "init",
    "init_broker",
    "join",
    "measure_firmware",
    "measure_skew",
    "predict",
    "profile",
    "read_status",
    "renew_certificate",
    "revoke_login",
    "serve",
    "simulate",
    "write_firmware",
    "write_report",
    "write_split",
]

_HOMES = {
    "edgefl.comparison": ("compare",),
    "edgefl.demonstration": ("demo",),
    "edgefl.firmware": ("measure_firmware", "write_firmware"),
    "edgefl.joining": ("join",),
    "edgefl.prediction": ("predict",),
    "edgefl.profiling": ("compile_job", "profile"),
    "edgefl.report": ("write_report",),
    "edgefl.result": ("Result",),
    "edgefl.serving": ("serve",),
    "edgefl.simulation.files": ("write_split",),
    "edgefl.simulation.simulate": ("simulate",),
    "edgefl.skew": ("measure_skew",),
    "edgefl.starter": ("init",),
    "edgefl.status": ("read_status",),
    "edgefl.web": ("Page", "fetch_page"),
    "edgefl_broker.errors": ("EdgeflError",),
    "edgefl_broker.mosquitto": ("add_coordinator", "add_devices", "init_broker", "renew_certificate", "revoke_login"),
}

if not TYPE_CHECKING:  # hidden so that a misspelt name stays a type error

    def __getattr__(name: str) -> object:
        for module, names in _HOMES.items():
            if name in names:
                with explained_imports():
                    return getattr(import_module(module), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
