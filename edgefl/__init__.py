"""Federated learning for fleets of small devices whose data differ.

Names load on first use, so that a device never imports what only a coordinator needs.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from edgefl.support.extras import explained_imports
from edgefl_device.support.preflight import require_onnx_runtime  # its package turns ONNX Runtime's telemetry off

if TYPE_CHECKING:
    from edgefl.commands.actions import label as label, retire as retire, roll_back as roll_back
    from edgefl.commands.dashboard import dashboard as dashboard
    from edgefl.commands.demo import demo as demo
    from edgefl.commands.init import init as init
    from edgefl.commands.inspect import inspect as inspect
    from edgefl.commands.join import join as join
    from edgefl.commands.predict import predict as predict, predict_table as predict_table
    from edgefl.commands.serve import serve as serve
    from edgefl.commands.simulate import simulate as simulate
    from edgefl.commands.split import write_split as write_split
    from edgefl.platforms.firmware import measure_firmware as measure_firmware, write_firmware as write_firmware
    from edgefl.platforms.web import Page as Page, fetch_page as fetch_page
    from edgefl.runs.report import write_report as write_report
    from edgefl.runs.result import Result as Result
    from edgefl.runs.status import read_status as read_status
    from edgefl.studies.comparison import compare as compare
    from edgefl.studies.profiling import compile_job as compile_job, profile as profile
    from edgefl.studies.skew import measure_skew as measure_skew
    from edgefl_broker.admin.mosquitto import (
        add_coordinator as add_coordinator,
        add_devices as add_devices,
        init_broker as init_broker,
        renew_certificate as renew_certificate,
        revoke_login as revoke_login,
    )
    from edgefl_broker.errors import EdgeflError as EdgeflError

_HOMES = {
    "edgefl.studies.comparison": ("compare",),
    "edgefl.commands.demo": ("demo",),
    "edgefl.platforms.firmware": ("measure_firmware", "write_firmware"),
    "edgefl.commands.join": ("join",),
    "edgefl.commands.predict": ("predict", "predict_table"),
    "edgefl.studies.profiling": ("compile_job", "profile"),
    "edgefl.commands.actions": ("label", "retire", "roll_back"),
    "edgefl.commands.dashboard": ("dashboard",),
    "edgefl.runs.report": ("write_report",),
    "edgefl.runs.result": ("Result",),
    "edgefl.commands.serve": ("serve",),
    "edgefl.commands.split": ("write_split",),
    "edgefl.commands.simulate": ("simulate",),
    "edgefl.studies.skew": ("measure_skew",),
    "edgefl.commands.init": ("init",),
    "edgefl.commands.inspect": ("inspect",),
    "edgefl.runs.status": ("read_status",),
    "edgefl.platforms.web": ("Page", "fetch_page"),
    "edgefl_broker.errors": ("EdgeflError",),
    "edgefl_broker.admin.mosquitto.logins": ("add_coordinator", "add_devices", "revoke_login"),
    "edgefl_broker.admin.mosquitto.setup": ("init_broker", "renew_certificate"),
}

if not TYPE_CHECKING:  # hidden so that a misspelt name stays a type error
    __all__ = sorted(name for names in _HOMES.values() for name in names)

    def __getattr__(name: str) -> object:
        if name in ("join", "predict", "predict_table"):
            require_onnx_runtime()
        for module, names in _HOMES.items():
            if name in names:
                with explained_imports():
                    return getattr(import_module(module), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
