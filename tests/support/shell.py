"""Running the manual's commands as a user's shell would."""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path


def run_script(script, folder, programs=()):
    """What it prints. edgefl and those programs are on its PATH, and whatever it leaves running is killed."""
    own, *others = (str(Path(program).parent) for program in (sys.executable, *programs))
    environment = os.environ | {"PATH": ":".join([own, *others, os.environ["PATH"]])}
    with (folder / "printed").open("w") as printed:
        shell = subprocess.Popen(
            ["bash", "-e", "-c", script], cwd=folder, env=environment, stdout=printed, start_new_session=True
        )
        try:
            assert shell.wait(350) == 0
        finally:
            with suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)
    return (folder / "printed").read_text()
