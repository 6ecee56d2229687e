from pathlib import Path

import pytest
from typer.testing import CliRunner

from edgefl.cli.broker import app
from edgefl_broker.errors import EdgeflError
from edgefl_broker.mqtt.access import resolve_access


def run(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result


def test_the_commands_manage_a_fleet_and_print_no_password(tmp_path):
    options = ["--host", "a.test", "--host", "b.test", "--port", 1234, "--websocket-port", 1235, "--bind", "127.0.0.1"]
    made = run("init", tmp_path, *options)
    assert "wss://a.test:1235" in made.output
    assert "listener 1234 127.0.0.1" in (tmp_path / "mosquitto.conf").read_text()

    added = run("add", tmp_path, "pi-1", "pi-2")
    folders = [Path(line) for line in added.stdout.splitlines()]
    folders.append(Path(run("add", tmp_path, "--coordinator", "pumps").stdout.strip()))
    logins = [resolve_access(None, folder) for folder in [*folders, tmp_path / "credentials" / "coordinator"]]
    assert [login.username for login in logins] == ["pi-1", "pi-2", "coordinator@pumps", "coordinator"]
    assert {login.url for login in logins} == {"mqtts://a.test:1234"}
    assert not any(login.password in made.output + added.output for login in logins)

    assert "reload" in run("revoke", tmp_path, "pi-1").output
    assert [folder.exists() for folder in folders] == [False, True, True]
    assert "lasts until" in run("renew", tmp_path).output


@pytest.mark.parametrize("arguments", [[], ["pi-1", "--coordinator", "pumps"]])
def test_add_takes_devices_or_a_coordinator(tmp_path, arguments):
    with pytest.raises(EdgeflError, match="either device ids or --coordinator"):
        run("add", tmp_path, *arguments)
