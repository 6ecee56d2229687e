"""Running the manual's commands as a user's shell would."""

import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path


def run_script(script, folder, programs=()):
    """What it prints. edgefl and those programs are on its PATH, and whatever it leaves running is killed.

    It must give no warning, except that a broker in pytest's private folder cannot run as another user.
    """
    own, *others = (str(Path(program).parent) for program in (sys.executable, *programs))
    environment = os.environ | {"PATH": ":".join([own, *others, os.environ["PATH"]])}
    with (folder / "printed").open("w") as printed, (folder / "said").open("w") as said:
        shell = subprocess.Popen(
            ["bash", "-e", "-c", script],
            cwd=folder,
            env=environment,
            stdout=printed,
            stderr=said,
            start_new_session=True,
        )
        try:
            assert shell.wait(350) == 0, (folder / "said").read_text()
        finally:
            with suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)
    assert re.findall("Warning: (?!Mosquitto is set to run as root).*", (folder / "said").read_text()) == []
    return (folder / "printed").read_text()
