import re
import subprocess
from pathlib import Path

import pytest

from edgefl_device.support.places import cache_folder
from tests.support.programs import require

UNITS = Path(__file__).parents[2] / "examples" / "systemd"


def test_the_units_verify_without_a_warning():
    require("mosquitto")  # verify looks for each unit's program
    units = sorted(UNITS.glob("*.service"))
    assert len(units) == 3
    result = subprocess.run([require("systemd-analyze"), "verify", *units], capture_output=True, text=True)
    # A misspelt key is only a warning, and the machine's own units may draw some too.
    assert [line for line in result.stderr.splitlines() if "edgefl" in line] == []
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("name", ["device", "coordinator"])
def test_compiled_models_are_kept_where_the_unit_may_write(name, monkeypatch):
    unit = (UNITS / f"edgefl-{name}.service").read_text()
    monkeypatch.delenv("EDGEFL_CACHE", raising=False)
    for setting in " ".join(re.findall(r"(?m)^Environment=(.*)", unit)).split():
        monkeypatch.setenv(*setting.split("=", 1))
    assert cache_folder() == Path("/var/cache", re.search(r"(?m)^CacheDirectory=(.*)", unit)[1])
