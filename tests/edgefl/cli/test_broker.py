import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

from edgefl.cli.broker import app
from edgefl_broker.errors import EdgeflError
from edgefl_broker.mqtt.access import resolve_access
from edgefl_broker.mqtt.link import Link
from tests.support.brokers import MosquittoProcess, free_ports
from tests.support.links import connected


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


def test_the_listener_for_phones_can_be_left_out(tmp_path):
    [port], folder = free_ports(1), tmp_path / "broker"
    made = run("init", folder, "--host", "127.0.0.1", "--bind", "127.0.0.1", "--port", port, "--no-websockets")
    login = Path(run("add", folder, "pi-1").stdout.strip())
    assert "wss:" not in made.output + (login / "credentials.json").read_text()
    assert "websockets" not in (folder / "mosquitto.conf").read_text()
    broker = MosquittoProcess(folder / "mosquitto.conf", [port], tmp_path / "log")
    with broker, Link(resolve_access(None, login), "pi-1", ["#"]) as link:
        assert connected(link).problem is None


def test_init_prints_the_apparmor_rule_only_where_mosquitto_has_a_profile(tmp_path, monkeypatch):
    monkeypatch.setattr("edgefl_broker.admin.mosquitto.config.APPARMOR", tmp_path)
    assert "AppArmor" not in run("init", tmp_path / "free", "--host", "a.test").output
    (tmp_path / "mosquitto").touch()
    said = run("init", tmp_path / "my [own]", "--host", "a.test").output
    assert rf'"{tmp_path}/my \[own\]/{{mosquitto.conf,server.crt,server.key,passwords,acl}}" r,' in said


def test_windows_gets_a_message_and_no_folder(tmp_path):
    code = (
        "import sys, edgefl.cli; sys.modules.update(pwd=None)\n"
        "import edgefl_broker.admin.mosquitto, types\n"
        "sys.modules['edgefl_broker.admin.systems'].sys = types.SimpleNamespace(platform='win32')\n"
        "edgefl.cli.main()"
    )
    command = [sys.executable, "-c", code, "broker", "init", tmp_path / "b", "--host", "a.test"]
    said = subprocess.run(command, capture_output=True, text=True, check=False).stderr
    assert said.startswith("Error: `edgefl broker` needs Linux or macOS")
    assert not (tmp_path / "b").exists()
