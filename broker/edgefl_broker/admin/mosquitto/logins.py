"""Adding and revoking logins. Mosquitto sees a change when it is reloaded."""

import base64
import hashlib
import json
import secrets
import shutil
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from edgefl_broker.admin.mosquitto.config import coordinator_rules
from edgefl_broker.admin.mosquitto.folder import PRIVATE, BrokerFolder, create_file, replace_file
from edgefl_broker.errors import EdgeflError
from edgefl_broker.mqtt.access import CREDENTIALS_FORMAT
from edgefl_broker.protocol.topics import checked_name

COORDINATOR = "coordinator"

_ALPHABET = "abcdefghijkmnpqrstuvwxyz23456789"  # easy to type on a phone: no capitals, and no l, o, 0 or 1
_ITERATIONS = 101  # Mosquitto's own figure. A password of 120 random bits needs no stretching.


def add_devices(directory: Path | str, ids: Sequence[str]) -> list[Path]:
    """Give each device a login, and return their credentials folders. If one id is refused, none is added."""
    ids = [ids] if isinstance(ids, str) else ids
    for device, count in Counter(ids).items():
        checked_name(device, "a device id")
        if count > 1:
            raise EdgeflError(f'"{device}" is given {count} times. Each device needs an id of its own.')
    folder = BrokerFolder.open(directory)
    with folder.changing():
        return _add(folder, ids)


def add_coordinator(directory: Path | str, job: str) -> Path:
    """Add the login "coordinator@JOB", good for that job alone. Jobs that run at the same time need one each."""
    checked_name(job, "a job name")
    login = f"{COORDINATOR}@{job}"  # no device can have this name, so its rules may outlive it
    folder = BrokerFolder.open(directory)
    with folder.changing():
        rules, own = folder.acl.read_text("utf-8"), coordinator_rules(login, job)
        if own not in rules:
            replace_file(folder.acl, rules + own)
        return _add(folder, [login])[0]


def revoke_login(directory: Path | str, login: str) -> None:
    """Remove a login and its credentials folder. Adding the id again gives it a new password."""
    checked_name(login.removeprefix(f"{COORDINATOR}@"), "a device id")
    folder = BrokerFolder.open(directory)
    with folder.changing():
        lines = folder.passwords.read_text("utf-8").splitlines()
        kept = [line for line in lines if line.partition(":")[0] != login]
        credentials = folder.credentials(login)
        if kept == lines and not credentials.exists():
            raise EdgeflError(f'"{login}" has no login, so nothing was revoked. {folder.passwords} lists them all.')
        replace_file(folder.passwords, "".join(f"{line}\n" for line in kept))
        if credentials.exists():
            shutil.rmtree(credentials)


def _add(folder: BrokerFolder, logins: Sequence[str]) -> list[Path]:
    lines = folder.passwords.read_text("utf-8").splitlines()
    taken = {line.partition(":")[0] for line in lines}
    for login in logins:
        if login in taken or folder.credentials(login).exists():
            raise EdgeflError(
                f'"{login}" has a login already, so nothing was added. For a new password, revoke it and add it again.'
            )
    ca = folder.ca.read_text("utf-8")
    for login in logins:
        password = "-".join("".join(secrets.choice(_ALPHABET) for _ in range(4)) for _ in range(6))
        _write_credentials(folder, login, password, ca)
        lines.append(f"{login}:{_hash(password)}")
    replace_file(folder.passwords, "".join(f"{line}\n" for line in lines))
    return [folder.credentials(login) for login in logins]


def _write_credentials(folder: BrokerFolder, login: str, password: str, ca: str) -> None:
    path = folder.credentials(login)
    path.parent.mkdir(0o700, exist_ok=True)
    path.mkdir(0o700)
    stored = {"format": CREDENTIALS_FORMAT, "url": folder.url, "websocket_url": folder.websocket_url, "username": login}
    create_file(path / "credentials.json", json.dumps(stored, indent=2) + "\n", PRIVATE)
    create_file(path / "password", password + "\n", PRIVATE)
    create_file(path / "ca.crt", ca, PRIVATE)


def _hash(password: str) -> str:
    """As mosquitto_passwd writes it. That program would take the password on its command line."""
    salt = secrets.token_bytes(12)
    digest = hashlib.pbkdf2_hmac("sha512", password.encode(), salt, _ITERATIONS)
    return f"$7${_ITERATIONS}${base64.b64encode(salt).decode()}${base64.b64encode(digest).decode()}"
