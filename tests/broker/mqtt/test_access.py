import json
import logging
import os
import select
import ssl
import subprocess
import traceback
from dataclasses import replace
from datetime import datetime, timedelta

import pytest
from hypothesis import given, settings, strategies as st

from edgefl_broker.admin.mosquitto import certificates, init_broker
from edgefl_broker.errors import EdgeflError
from edgefl_broker.mqtt.access import Access, Address, resolve_access
from edgefl_broker.mqtt.link import Link, Received
from tests.support.brokers import Mosquitto
from tests.support.links import PATIENCE, connected, received, until
from tests.support.programs import require

SECRET = "hunter2"


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch):
    for name in [name for name in os.environ if name.startswith("EDGEFL_")]:
        monkeypatch.delenv(name)


@pytest.fixture
def folder(tmp_path):
    stored = {"format": 1, "url": "mqtts://broker.test:8883", "username": "pi-1"}
    (tmp_path / "credentials.json").write_text(json.dumps(stored))
    (tmp_path / "password").write_text(SECRET + "\n")
    (tmp_path / "ca.crt").touch()
    return tmp_path


@pytest.mark.parametrize(
    ("url", "address"),
    [
        ("mqtt://host", Address("mqtt", "host", 1883, "/mqtt")),
        (" MQTTS://Host/ ", Address("mqtts", "host", 8883, "/")),
        ("ws://[::1]:9001", Address("ws", "::1", 9001, "/mqtt")),
        ("wss://host/a/b?c=d", Address("wss", "host", 443, "/a/b?c=d")),
    ],
)
def test_urls_are_taken_apart(url, address):
    assert Address.parse(url) == address


@pytest.mark.parametrize(
    "url",
    [
        f"mqtt://me:{SECRET}@host",
        f"mqtt://me:{SECRET}/#?@host",
        f"me:{SECRET}@host",
        f"mqtt://me:{SECRET}",
        f"http://host/{SECRET}",
        "host:1883",
        "mqtt://",
        "mqtt://host:0",
        "mqtt://a..b",
    ],
)
def test_a_wrong_url_is_refused_without_being_repeated(url):
    with pytest.raises(EdgeflError, match="The broker URL") as refusal:
        Access(url)
    assert SECRET not in "".join(traceback.format_exception(refusal.value))


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(st.sampled_from(["", "mqtt://", "wss://"]), st.text("ab1.:/[]%?#é \0", max_size=12))
def test_any_url_gives_an_address_or_a_clear_error(scheme, rest):
    try:
        address = Address.parse(scheme + rest)
    except EdgeflError:
        return
    assert address.host.isprintable()
    assert " " not in address.host
    assert 0 < address.port < 2**16


def test_no_secret_shows_in_a_repr():
    access = Access(f"wss://host/mqtt?token={SECRET}", "me", SECRET)
    assert SECRET not in f"{access} {access!r} {access.address} {access.address!r}"


def test_the_login_comes_from_the_environment(monkeypatch, tmp_path):
    for name in ("CA", "CERTIFICATE", "KEY"):
        monkeypatch.setenv(f"EDGEFL_{name}", str(tmp_path / name))
    monkeypatch.setenv("EDGEFL_USERNAME", "me")
    monkeypatch.setenv("EDGEFL_PASSWORD", SECRET)
    files = (tmp_path / "CA", tmp_path / "CERTIFICATE", tmp_path / "KEY")
    assert resolve_access("mqtts://host", None) == Access("mqtts://host", "me", SECRET, *files)


@pytest.mark.parametrize("saved", [b"%s", b"%s\n", b"\xef\xbb\xbf%s\r\n\r\n"])
def test_a_password_file_may_be_saved_by_any_editor(monkeypatch, tmp_path, saved):
    (tmp_path / "password").write_bytes(saved % b"two words ")
    monkeypatch.setenv("EDGEFL_USERNAME", "me")
    monkeypatch.setenv("EDGEFL_PASSWORD_FILE", str(tmp_path / "password"))
    assert resolve_access("mqtts://host", None).password == "two words "


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"PASSWORD": SECRET}, "Set EDGEFL_USERNAME"),
        ({"USERNAME": "me", "PASSWORD": SECRET, "PASSWORD_FILE": "file"}, "Keep one"),
        ({"USERNAME": "me", "PASSWORD_FILE": SECRET}, "EDGEFL_PASSWORD_FILE names: No such file"),
        ({"KEY": "file"}, "Set EDGEFL_CERTIFICATE"),
        ({"CA": "missing.crt"}, "missing.crt as a CA certificate"),
        ({"CERTIFICATE": __file__}, "as a client certificate"),
    ],
)
def test_a_wrong_environment_is_named(monkeypatch, variables, message):
    for name, value in variables.items():
        monkeypatch.setenv(f"EDGEFL_{name}", value)
    with pytest.raises(EdgeflError, match=message) as refusal:
        resolve_access("mqtts://host", None).tls_context()
    assert SECRET not in "".join(traceback.format_exception(refusal.value))


def test_a_password_on_an_open_network_draws_a_warning(monkeypatch, caplog):
    monkeypatch.setenv("EDGEFL_USERNAME", "me")
    monkeypatch.setenv("EDGEFL_PASSWORD", SECRET)
    resolve_access("mqtt://127.0.0.1", None)
    assert not caplog.text
    resolve_access("mqtt://host", None)
    assert "travels in the clear" in caplog.text


def test_a_folder_gives_the_whole_login_and_the_url_may_be_replaced(folder, monkeypatch):
    monkeypatch.setenv("EDGEFL_USERNAME", "someone else")
    access = Access("mqtts://broker.test:8883", "pi-1", SECRET, folder / "ca.crt")
    assert resolve_access(None, folder) == access
    assert resolve_access("wss://other.test", folder) == replace(access, url="wss://other.test")
    with pytest.raises(EdgeflError, match="not encrypted"):
        resolve_access("mqtt://broker.test", folder)


@pytest.mark.parametrize(
    ("text", "message"),
    [("", "not JSON"), ("[]", "needs"), ('{"format": 1, "url": 3}', "needs"), ('{"format": 2}', "newer edgefl")],
)
def test_a_damaged_or_newer_folder_is_refused(folder, text, message):
    (folder / "credentials.json").write_text(text)
    with pytest.raises(EdgeflError, match=message):
        resolve_access(None, folder)


def test_a_missing_folder_or_broker_is_named(tmp_path):
    with pytest.raises(EdgeflError, match=r"credentials\.json: No such file"):
        resolve_access(None, tmp_path)
    with pytest.raises(EdgeflError, match="--broker URL or --credentials DIR"):
        resolve_access(None, None)


def self_signed(folder, name, *options):
    certificate, key = folder / f"{name}.crt", folder / f"{name}.key"
    command = [require("openssl"), "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
    command += ["-subj", f"/CN={name}", "-out", certificate, "-keyout", key, *(options or ["-nodes"])]
    subprocess.run(command, check=True, capture_output=True)
    return {"certificate": certificate, "key": key}


def tls_broker(tmp_path, extra_config=""):
    folder = init_broker(tmp_path / "broker", ["127.0.0.1"])
    broker = Mosquitto(tmp_path, f"certfile {folder.certificate}\nkeyfile {folder.key}\n{extra_config}")
    return broker, Access(f"mqtts://127.0.0.1:{broker.port}", ca=folder.ca)


def assert_refused(access, message):
    with Link(access, "a", ["a"]) as link, pytest.raises(EdgeflError, match=message):
        link.poll(PATIENCE)


def test_a_broker_is_refused_under_another_name_or_authority(tmp_path):
    broker, access = tls_broker(tmp_path)
    with broker:
        assert_refused(replace(access, url=f"mqtts://localhost:{broker.port}"), "failed its check: Hostname mismatch")
        assert_refused(replace(access, ca=init_broker(tmp_path / "other", ["127.0.0.1"]).ca), "failed its check")
        assert_refused(replace(access, ca=None), "failed its check")


def test_a_board_whose_clock_is_behind_keeps_trying(tmp_path, monkeypatch):
    class NextYear(datetime):
        @classmethod
        def now(cls, zone):
            return datetime.now(zone) + timedelta(days=365)

    monkeypatch.setattr(certificates, "datetime", NextYear)
    broker, access = tls_broker(tmp_path)
    with broker, Link(access, "a", ["a"]) as link:
        until(lambda: "clock" in link.problem)
        assert link.poll(0) == []


def test_a_client_certificate_logs_in_and_a_missing_or_foreign_one_is_named(tmp_path, folder):
    own = self_signed(folder, "client")
    broker, access = tls_broker(tmp_path, f"cafile {own['certificate']}\nrequire_certificate true")
    (folder / "ca.crt").write_text(access.ca.read_text())
    (folder / "password").unlink()
    with broker:
        with Link(resolve_access(access.url, folder), "a", ["a"]) as link:
            connected(link).publish("a", bytes(60_000))
            assert received(link, 1) == [Received("a", bytes(60_000))]
        assert_refused(access, "wants a client certificate")
        assert_refused(replace(access, **self_signed(tmp_path, "foreign")), "wants a client certificate")


@pytest.mark.parametrize("scheme", ["mqtts", "wss"])
def test_a_refused_certificate_is_named_when_the_broker_hangs_up_before_the_first_write(tmp_path, monkeypatch, scheme):
    handshake = ssl.SSLSocket.do_handshake

    def then_wait_for_the_hang_up(stream):
        handshake(stream)
        poll = select.poll()
        poll.register(stream, select.POLLRDHUP)
        assert poll.poll(1000 * PATIENCE)

    monkeypatch.setattr(ssl.SSLSocket, "do_handshake", then_wait_for_the_hang_up)
    own = self_signed(tmp_path, "client")
    broker, access = tls_broker(tmp_path, f"cafile {own['certificate']}\nrequire_certificate true")
    access = replace(access, url=f"{scheme}://127.0.0.1:{broker.port}")  # it never gets as far as HTTP
    with broker:
        assert_refused(access, "wants a client certificate")
        assert_refused(replace(access, **self_signed(tmp_path, "foreign")), "wants a client certificate")


def test_a_key_with_a_passphrase_is_refused_and_not_asked_for(tmp_path):
    access = Access("mqtts://host", **self_signed(tmp_path, "locked", "-passout", "pass:secret"))
    with pytest.raises(EdgeflError, match="has a passphrase"):
        access.tls_context()


@pytest.mark.parametrize("scheme", ["mqtts", "ws"])
def test_the_wrong_scheme_is_explained_and_no_log_holds_the_password(tmp_path, caplog, scheme):
    caplog.set_level(logging.DEBUG)
    with Mosquitto(tmp_path) as broker, Link(Access(f"{scheme}://127.0.0.1:{broker.port}", "me", SECRET), "a", []):
        until(lambda: "scheme and port" in caplog.text)
    assert SECRET not in caplog.text
    assert ("RabbitMQ's is /ws" in caplog.text) == (scheme == "ws")


def test_an_authority_that_python_3_13_refuses_is_named_and_the_cure_works(tmp_path, monkeypatch):
    def strict(create=ssl.create_default_context, **options):
        context = create(**options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT  # the default from 3.13 on
        return context

    def openssl(*arguments):
        subprocess.run([require("openssl"), *arguments], cwd=tmp_path, check=True, capture_output=True)

    monkeypatch.setattr(ssl, "create_default_context", strict)
    ca = self_signed(tmp_path, "ca")["certificate"]
    self_signed(tmp_path, "server")
    (tmp_path / "server.ext").write_text("subjectAltName=IP:127.0.0.1\nauthorityKeyIdentifier=keyid\n")
    openssl(
        "x509", "-in", "server.crt", "-CA", ca, "-CAkey", "ca.key", "-clrext", "-extfile", "server.ext", "-out", "s"
    )
    with Mosquitto(tmp_path, f"certfile {tmp_path}/s\nkeyfile {tmp_path}/server.key") as broker:
        access = Access(f"mqtts://127.0.0.1:{broker.port}", ca=ca)
        assert_refused(access, "key usage extension. From 3.13 on.*keyUsage=critical,keyCertSign")
        extension = ("-addext", "keyUsage=critical,keyCertSign")
        openssl("req", "-x509", "-key", "ca.key", "-subj", "/CN=ca", *extension, "-out", ca)
        with Link(access, "a", ["a"]) as link:
            assert connected(link).problem is None


@pytest.mark.parametrize(
    ("url", "certified", "offered"),
    [
        ("mqtts://a-ats.iot.eu-west-1.amazonaws.com:443", True, [["x-amzn-mqtt-ca"]]),
        ("mqtts://a-ats.iot.eu-west-1.amazonaws.com:443", False, [["mqtt"]]),
        ("mqtts://a-ats.iot.eu-west-1.amazonaws.com", True, []),
        ("mqtts://broker.test:443", True, []),
    ],
)
def test_only_aws_on_port_443_is_offered_an_alpn_protocol(tmp_path, monkeypatch, url, certified, offered):
    seen = []
    monkeypatch.setattr(ssl.SSLContext, "set_alpn_protocols", lambda _, names: seen.append(names))
    Access(url, **(self_signed(tmp_path, "own") if certified else {})).tls_context()
    assert seen == offered
