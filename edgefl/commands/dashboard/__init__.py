"""`edgefl dashboard`: a page that follows a run, and acts on it. It needs only the run's folder."""

import secrets
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from ipaddress import ip_address
from pathlib import Path

import uvicorn

from edgefl.commands.dashboard.app import application
from edgefl.runs.status import read_status
from edgefl.support.interrupts import until_interrupted
from edgefl_broker import log
from edgefl_broker.errors import EdgeflError

_STARTING_SECONDS = 30.0


def dashboard(run: Path | str, *, port: int = 8650, bind: str = "127.0.0.1") -> None:
    """Serve the page until Ctrl-C. Its address, which is logged, holds the token that its buttons need."""
    with until_interrupted():
        _await_start(Path(run))
        with dashboard_served(Path(run), port, bind) as address:
            log.info("The dashboard is at %s", address)
            threading.Event().wait()


def _await_start(run: Path) -> None:
    """Its coordinator may have been started only a moment before."""
    status, deadline = run / "status.json", time.monotonic() + _STARTING_SECONDS
    if not status.exists():
        log.info("Waiting for a run to start in %s", run)
    while not status.exists() and time.monotonic() < deadline:
        time.sleep(0.1)


@contextmanager
def dashboard_served(run: Path, port: int = 0, bind: str = "127.0.0.1") -> Iterator[str]:
    read_status(run)
    try:
        listener = socket.create_server((bind, port), family=socket.AF_INET6 if ":" in bind else socket.AF_INET)
    except (OSError, OverflowError) as error:
        raise EdgeflError(
            f"The dashboard cannot listen on {bind}, port {port} ({error}). Give another --port."
        ) from error
    (host, port), token = listener.getsockname()[:2], secrets.token_urlsafe(24)
    if not (local := ip_address(host).is_loopback):
        log.warning("The dashboard has no TLS, so others on this network can read its token. Prefer an SSH tunnel.")
    settings = uvicorn.Config(application(run, token, local=local), log_config=None, access_log=False, ws="none")
    server = uvicorn.Server(settings)
    thread = threading.Thread(target=server.run, args=[[listener]], name="edgefl dashboard", daemon=True)
    with listener:
        thread.start()
        try:
            name = socket.gethostname() if ip_address(host).is_unspecified else f"[{host}]" if ":" in host else host
            yield f"http://{name}:{port}/#{token}"
        finally:
            server.should_exit = True
            thread.join()
