import gc
import os
import signal
import sys
import tempfile
from collections import Counter
from importlib.util import find_spec

import pytest

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
for threads in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
    os.environ.setdefault(threads, "1")  # tests run side by side

signal.signal(signal.SIGINT, signal.default_int_handler)  # or a suite in the background starts commands deaf to Ctrl-C

gc.set_threshold(50_000)  # each full collection goes through all of torch's objects

_skipped = []
_SLOW = ("tests/docs/", "tests/web/", "tests/test_commands", "tests/live/test_default")


def pytest_configure(config):
    """Keep the user's own caches and device state out of it. Parallel workers inherit the same folder."""
    if "PYTEST_XDIST_WORKER" not in os.environ:
        scratch = tempfile.TemporaryDirectory(prefix="edgefl-tests-")
        config.add_cleanup(scratch.cleanup)
        os.environ["EDGEFL_CACHE"] = f"{scratch.name}/cache"
        os.environ["XDG_STATE_HOME"] = f"{scratch.name}/state"


@pytest.fixture(autouse=True)
def _seeded():
    """Or a module's starting weights would depend on which tests its worker ran before."""
    if torch := sys.modules.get("torch"):
        torch.manual_seed(0)


@pytest.fixture(autouse=True)
def _quick_to_redial(monkeypatch):
    monkeypatch.setattr("edgefl_broker.mqtt.link._FIRST_RETRY", 0.05)
    monkeypatch.setattr("edgefl_broker.mqtt.link._LONGEST_RETRY", 0.5)


@pytest.fixture(autouse=True)
def _reports_only_if_asked(request, monkeypatch):
    """Drawing one takes longer than most runs of a test. Commands in processes of their own always draw it."""
    if not request.node.get_closest_marker("reports") and find_spec("pydantic"):  # .ci/arm64 has a device's install
        monkeypatch.setattr("edgefl.runs.report.page.write_report", lambda run: None)


def pytest_collection_modifyitems(items):
    """Long files first, so that no worker is left alone with one at the end."""
    sizes = Counter(item.path for item in items)
    items.sort(
        key=lambda item: -max(sizes[item.path], 100 * item.nodeid.startswith(_SLOW), 30 * ("mixed" in item.path.name))
    )


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="fail if any test is skipped")


def pytest_runtest_logreport(report):
    if report.skipped:
        _skipped.append(report.nodeid)


pytest_collectreport = pytest_runtest_logreport


def pytest_sessionfinish(session):
    if _skipped and session.config.getoption("--no-skips"):
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
