import subprocess
from pathlib import Path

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
