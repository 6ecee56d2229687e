"""Firmware that the release generated."""

import shutil
import subprocess

import pytest

import edgefl
from tests.release import parties
from tests.release.jobs import assert_as_simulated, files_in, job_on
from tests.support.fleets import in_thread
from tests.support.programs import require
from tests.support.release import released_call


@pytest.fixture(scope="module")
def job(data):
    return job_on(data, "firmware") | {"data": {"test": str(data / "test.npz"), "shape": [6], "classes": 3}}


@pytest.fixture(scope="module")
def library(job, data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("firmware")
    with released_call(parties.write_firmware, job, folder, "a", files_in(data)["a"]) as finish:
        finish()
    return folder


def host_program(library):
    sources = [*library.glob("src/*.c"), "ports/host/main.c"]
    subprocess.run([require("gcc"), "-Iinclude", *sources, "-lmosquitto", "-lm", "-o", "host"], cwd=library, check=True)
    return library / "host"


def test_it_trains_beside_a_device_of_today(job, library, data, broker, tmp_path):
    with subprocess.Popen([host_program(library), "127.0.0.1", str(broker.port), library / "a.samples"]) as board:
        try:
            device = in_thread(parties.join_each, [job], broker.url, tmp_path, {"b": files_in(data)["b"]})
            in_thread(edgefl.serve, job, out=tmp_path / "run", broker=broker.url).result(100)
            device.result(60)
            assert board.wait(60) == 0
        finally:
            board.kill()
    assert_as_simulated(tmp_path / "run", job, data, tmp_path)


def test_its_folder_still_builds_once_written_over(job, library, tmp_path):
    shutil.copytree(library, tmp_path / "old")
    (tmp_path / "old/src/mine.c").write_text("int mine;\n")
    for name in ("old", "new"):
        edgefl.write_firmware(job, out=tmp_path / name)
    old, new = ({path.name for path in (tmp_path / name / "src").iterdir()} for name in ("old", "new"))
    assert old == new | {"mine.c"}
    host_program(tmp_path / "old")
