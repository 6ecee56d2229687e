import ssl
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from edgefl_broker.admin.mosquitto import (
    BrokerFolder,
    add_coordinator,
    add_devices,
    certificates,
    init_broker,
    renew_certificate,
    revoke_login,
)
from edgefl_broker.errors import EdgeflError
from edgefl_broker.mqtt.access import resolve_access
from tests.support.programs import require


@pytest.fixture
def folder(tmp_path):
    return init_broker(tmp_path / "broker", ["Broker.test", "192.0.2.7"])


def contents(folder):
    return {path: path.read_bytes() for path in folder.path.rglob("*") if path.is_file()}


def logins(folder):
    return [line.partition(":")[0] for line in folder.passwords.read_text().splitlines()]


def verifies(folder, certificate, *name):
    command = [require("openssl"), "verify", "-x509_strict", "-purpose", "sslserver", "-CAfile", folder.ca, *name]
    return subprocess.run(command, input=certificate, text=True, capture_output=True).returncode == 0


def test_a_credentials_folder_names_the_broker_and_the_device(folder):
    first, second = (resolve_access(None, path) for path in add_devices(folder.path, ["pi-1", "pi-2"]))
    assert (first.url, first.username) == ("mqtts://broker.test:8883", "pi-1")
    assert first.password != second.password
    assert first.password not in folder.passwords.read_text()
    assert BrokerFolder.open(folder.path) == folder


def test_an_ipv6_host_gives_a_usable_url(tmp_path):
    folder = init_broker(tmp_path, ["2001:db8::1"])
    assert resolve_access(None, folder.credentials("coordinator")).address.host == "2001:db8::1"


def test_only_public_files_can_be_read_by_others(folder):
    add_devices(folder.path, ["pi-1"])
    add_coordinator(folder.path, "pumps")
    renew_certificate(folder.path)
    shared = {path.name for path in folder.path.rglob("*") if path.stat().st_mode & 0o077}
    assert shared == {"broker.json", "mosquitto.conf", "ca.crt", "server.crt"}


def test_the_certificate_serves_https_on_each_host_within_apples_limit(folder):
    certificate = folder.certificate.read_text()
    assert verifies(folder, certificate, "-verify_hostname", "broker.test")
    assert verifies(folder, certificate, "-verify_ip", "192.0.2.7")
    assert not verifies(folder, certificate, "-verify_hostname", "other.test")
    ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(folder.certificate, folder.key)
    parsed = certificates.x509.load_pem_x509_certificate(certificate.encode())
    assert (parsed.not_valid_after_utc - parsed.not_valid_before_utc).days <= 825


@pytest.mark.parametrize("host", ["broker.test", "192.0.2.7"])
def test_the_authority_cannot_vouch_for_other_hosts(tmp_path, host):
    folder = init_broker(tmp_path, [host])
    key, ca, ca_key = folder.key.read_text(), folder.ca.read_text(), folder.ca_key.read_text()
    for name in (host, "bank.test", "192.0.2.8", "2001:db8::1"):
        assert verifies(folder, certificates.server_certificate(key, [name], ca, ca_key)) == (name == host)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda path: init_broker(path, ["other.test"]), "not empty"),
        (lambda path: add_devices(path, ["new", "pi-1"]), '"pi-1" has a login already'),
        (lambda path: add_devices(path, ["new", "coordinator"]), '"coordinator" has a login already'),
        (lambda path: add_devices(path, ["new", "new"]), "given 2 times"),
        (lambda path: add_devices(path, ["new", "a:b"]), "cannot be a device id"),
        (lambda path: add_devices(path, ["+"]), "cannot be a device id"),
        (lambda path: add_devices(path, ["coordinator@job"]), "cannot be a device id"),
        (lambda path: add_coordinator(path, "job\ntopic #"), "cannot be a job name"),
        (lambda path: revoke_login(path, ".."), "cannot be a device id"),
        (lambda path: revoke_login(path, "pi"), '"pi" has no login'),
        (lambda path: add_devices(path.parent, ["new"]), "no valid broker.json"),
    ],
)
def test_a_refused_change_alters_nothing(folder, change, message):
    add_devices(folder.path, ["pi-1"])
    before = contents(folder)
    with pytest.raises(EdgeflError, match=message):
        change(folder.path)
    assert contents(folder) == before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        *[({"hosts": [host]}, "--host is") for host in ("mqtts://a", "a:8883", "0.0.0.0", "a\nb", "", "192.0.2.300")],
        ({"hosts": []}, "Give --host"),
        ({"port": 8884}, "two different"),
        ({"websocket_port": 65536}, "two different"),
        ({"bind": "everywhere"}, "--bind is"),
    ],
)
def test_wrong_settings_are_refused_before_anything_is_written(tmp_path, options, message):
    with pytest.raises(EdgeflError, match=message):
        init_broker(tmp_path / "broker", **({"hosts": ["broker.test"]} | options))
    assert not (tmp_path / "broker").exists()


def test_a_newer_folder_is_refused(folder):
    (folder.path / "broker.json").write_text('{"format": 2}')
    with pytest.raises(EdgeflError, match="newer edgefl"):
        add_devices(folder.path, ["pi-1"])


def test_revoking_removes_that_login_alone_even_if_its_folder_was_moved_away(folder, tmp_path):
    add_devices(folder.path, ["pi-1", "pi-10", "pi-2"])[2].rename(tmp_path / "moved")
    add_coordinator(folder.path, "pumps")
    for login in ("pi-1", "pi-2", "coordinator@pumps"):
        revoke_login(folder.path, login)
        assert not folder.credentials(login).exists()
    assert logins(folder) == ["coordinator", "pi-10"]


def test_changes_made_at_once_are_all_kept(folder):
    ids = [f"pi-{number}" for number in range(8)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda device: add_devices(folder.path, [device]), ids))
    assert sorted(logins(folder)) == ["coordinator", *ids]
