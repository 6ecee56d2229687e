"""What running a broker asks of the operating system."""

import sys

from edgefl_broker.errors import EdgeflError


def require_unix(what: str, otherwise: str) -> None:
    if sys.platform == "win32":
        raise EdgeflError(f"{what} needs Linux or macOS. On Windows, run edgefl inside WSL, or {otherwise}.")
