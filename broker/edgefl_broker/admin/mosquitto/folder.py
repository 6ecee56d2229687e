"""The folder that holds a broker's configuration, keys and logins."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from edgefl_broker.admin.systems import require_unix
from edgefl_broker.errors import EdgeflError
from edgefl_broker.mqtt.access import Address

FORMAT = 1
PRIVATE, PUBLIC = 0o600, 0o644


@dataclass(frozen=True)
class _File:
    name: str

    def __get__(self, folder: "BrokerFolder", owner: type) -> Path:
        return folder.path / self.name


@dataclass(frozen=True)
class BrokerFolder:
    """`hosts` are the names in the broker's certificate. Clients are told the first."""

    path: Path
    hosts: tuple[str, ...]
    port: int
    websocket_port: int  # 0 where there is no such listener

    config, passwords, acl = _File("mosquitto.conf"), _File("passwords"), _File("acl")
    ca, ca_key = _File("ca.crt"), _File("ca.key")
    certificate, key = _File("server.crt"), _File("server.key")  # good for HTTPS on the same hosts too

    @classmethod
    def open(cls, path: Path | str) -> "BrokerFolder":
        path = Path(path).resolve()
        stored = None
        with file_errors(), suppress(FileNotFoundError, ValueError):
            stored = json.loads((path / "broker.json").read_bytes())
        match stored:
            case {"format": int(version)} if version > FORMAT:
                raise EdgeflError(f"{path} was written by a newer edgefl (format {version}). Upgrade this one.")
            case {"format": 1, "hosts": [str(), *_] as hosts, "port": int(port), "websocket_port": int(websocket_port)}:
                return cls(path, tuple(hosts), port, websocket_port)
        raise EdgeflError(f"{path} has no valid broker.json. Give a folder that `edgefl broker init` made.")

    def save(self) -> None:
        stored = {"format": FORMAT, "hosts": self.hosts, "port": self.port, "websocket_port": self.websocket_port}
        create_file(self.path / "broker.json", json.dumps(stored, indent=2) + "\n", PUBLIC)

    @contextmanager
    def changing(self) -> Iterator[None]:
        """Take turns with other processes, so that an `add` cannot write back a login that was just revoked."""
        require_own_system()
        with file_errors(), FileLock(self.path / ".lock", mode=0o600):
            yield

    @property
    def url(self) -> str:
        return str(Address("mqtts", self.hosts[0], self.port))

    @property
    def websocket_url(self) -> str | None:
        return str(Address("wss", self.hosts[0], self.websocket_port)) if self.websocket_port else None

    def credentials(self, login: str) -> Path:
        """The folder to give to `--credentials`. `login` is a device's id, "coordinator" or "coordinator@JOB"."""
        return self.path / "credentials" / login


def require_own_system() -> None:
    require_unix("`edgefl broker`", "set the broker up by hand as docs/security.md describes")


@contextmanager
def file_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cure = " Run this as the broker folder's owner." if isinstance(error, PermissionError) else ""
        raise EdgeflError(f"Cannot use {error.filename or 'the broker folder'}: {error.strerror}.{cure}") from error


def create_file(path: Path, text: str, mode: int) -> None:
    """Never overwrites, and a private file is private from its first moment."""
    with open(path, "x", encoding="utf-8", opener=lambda name, flags: os.open(name, flags, mode)) as file:
        os.fchmod(file.fileno(), mode)
        file.write(text)
        file.flush()
        os.fsync(file.fileno())


def replace_file(path: Path, text: str) -> None:
    """Atomic, and keeps the owner and mode by which Mosquitto reads the file."""
    old, draft = path.stat(), path.with_name(f".{path.name}.new")
    draft.unlink(missing_ok=True)
    create_file(draft, text, old.st_mode & 0o777)
    os.chown(draft, old.st_uid, old.st_gid)
    draft.replace(path)
