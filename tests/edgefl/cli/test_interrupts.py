import subprocess
import sys

import pytest


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
def test_an_import_that_drops_exceptions_does_not_lose_an_interrupt(tmp_path, name):
    (tmp_path / "careless.py").write_text(f"import signal\ntry: signal.raise_signal(signal.{name})\nexcept: pass")
    start = "import signal; signal.signal(2, signal.default_int_handler); from edgefl.cli.interrupts import *"
    script = f"{start}; handle_interrupts(); import careless; time.sleep(60)"
    ended = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=False)
    assert "KeyboardInterrupt" in ended.stderr
