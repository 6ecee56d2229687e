import os
import re
import subprocess
from pathlib import Path

import pytest

from edgefl.platforms.web.build import npm
from tests.support.programs import require

VECTORS = Path(__file__).parents[1] / "vectors/protocol.json"


def test_types_and_formatting_are_clean(workshop):
    npm(workshop, "run", "check")


@pytest.mark.parametrize("suite", ["vectors", "session", "runtime", "diary"])
def test_suite_passes_under_node(workshop, suite):
    command = [require("node"), "--test-reporter=tap", f"built/{suite}.js"]
    done = subprocess.run(command, cwd=workshop, env=os.environ | {"VECTORS": VECTORS}, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert re.search(r"^# pass [1-9]", done.stdout, re.MULTILINE)
