"""Turning a missing optional dependency into advice."""

from collections.abc import Iterator
from contextlib import contextmanager

from edgefl_broker.errors import EdgeflError

_COORDINATOR = (
    "amqtt jinja2 loky matplotlib onnx pooch prometheus_client dp_accounting pydantic sklearn starlette threadpoolctl "
    "torch uvicorn"
)
_EXTRAS = dict.fromkeys(_COORDINATOR.split(), "coordinator") | {"distributed": "cluster", "emx_onnx_cgen": "firmware"}


@contextmanager
def explained_imports() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        if (package := (error.name or "").partition(".")[0]) not in _EXTRAS:
            raise
        raise EdgeflError(
            f"This needs {package}, which a device's install leaves out. Install edgefl with its "
            f'[{_EXTRAS[package]}] extra: in a checkout, pip install ".[{_EXTRAS[package]}]".'
        ) from error
