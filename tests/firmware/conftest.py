from contextlib import ExitStack
from functools import cache

import pytest

from edgefl.platforms.firmware.library import design_firmware
from tests.firmware.bench import Bench, built_driver
from tests.firmware.jobs import job_of


@pytest.fixture(scope="session")
def design_of():
    return cache(lambda name: design_firmware(job_of(name), "small" if name == "prototypes" else None))


@pytest.fixture(scope="session")
def driver_of(tmp_path_factory):
    return cache(lambda design: built_driver(design, tmp_path_factory.mktemp("library")))


@pytest.fixture
def bench_of(design_of, driver_of):
    """A freshly started board, for a design or the name of a job."""

    def start(design, samples=None):
        design = design_of(design) if isinstance(design, str) else design
        return stack.enter_context(Bench(design, driver_of(design), samples))

    with ExitStack() as stack:
        yield start
