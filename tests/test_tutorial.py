import os
import re
import subprocess
import sys
from pathlib import Path

from tests.support.brokers import free_ports
from tests.support.fleets import metrics

ROOT = Path(__file__).parents[1]


def test_the_tutorials_commands_give_what_it_says(tmp_path):
    text = (ROOT / "docs/tutorial.md").read_text()
    assert re.findall(r"```toml\n(.*?)```", text, re.S) == [(ROOT / "examples/tutorial/job.toml").read_text()]
    script = "".join(re.findall(r"```sh\n(.*?)```", text, re.S)).replace("1883", str(*free_ports(1)))
    (tmp_path / "examples").mkdir()
    (tmp_path / "examples/tutorial").symlink_to(ROOT / "examples/tutorial")
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    shell = ["timeout", "350", "bash", "-e", "-o", "pipefail", "-c", script.replace("cp -r", "cp -rL")]
    printed = subprocess.check_output(shell, cwd=tmp_path, env=environment, text=True)

    assert [line.split()[1] for line in printed.splitlines()[-2:]] == ["running", "loose"]
    assert sum(int(line.split()[0]) for line in printed.splitlines()[-2:]) == 2 * ((2000 - 64) // 32 + 1)
    assert "loose" not in (tmp_path / "pumps/logs/pump-1.csv").read_text()
    last = metrics(tmp_path / "pumps/run")[-1]
    assert last["accuracy"] > 0.95
    assert last["devices"] == 3
