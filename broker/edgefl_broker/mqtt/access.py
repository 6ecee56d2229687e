"""Where a broker is and how to log in to it. Secrets come from the environment or a folder, and are never shown."""

import json
import os
import re
import ssl
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NoReturn
from urllib.parse import urlsplit

from edgefl_broker import log
from edgefl_broker.errors import EdgeflError

CREDENTIALS_FORMAT = 1
DEFAULT_PORTS = {"mqtt": 1883, "mqtts": 8883, "ws": 80, "wss": 443}


@dataclass(frozen=True)
class Address:
    """A broker's URL, taken apart."""

    scheme: str
    host: str
    port: int
    path: str = field(default="", repr=False)  # with the query, where some cloud brokers want a token

    @classmethod
    def parse(cls, url: str) -> "Address":
        """No error repeats the URL, since a wrong one may hold a password."""
        if "@" in url:
            raise EdgeflError(
                "The broker URL holds a user name or password, which process lists and shell histories would show. "
                "Take it out, and set EDGEFL_USERNAME and EDGEFL_PASSWORD or give --credentials."
            )
        try:
            parts = urlsplit(url.strip())
            port = DEFAULT_PORTS[parts.scheme] if parts.port is None else parts.port
            host = (parts.hostname or "").encode("idna").decode()
            if port and re.fullmatch(r"[\w.:%-]+", host):
                return cls(parts.scheme, host, port, (parts.path or "/mqtt") + (parts.query and f"?{parts.query}"))
        except (KeyError, ValueError):
            pass
        raise EdgeflError(
            "The broker URL is not valid. Write mqtt://, mqtts://, ws:// or wss://, a host and perhaps a port, "
            "as in mqtts://broker.example.com:8883."
        )

    @property
    def encrypted(self) -> bool:
        return self.scheme in ("mqtts", "wss")

    @property
    def websocket(self) -> bool:
        return self.scheme in ("ws", "wss")

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{self.scheme}://{host}:{self.port}"


@dataclass(frozen=True, repr=False)
class Access:
    """A broker and a login. Without `ca`, the system's authorities vouch for an encrypted broker."""

    url: str
    username: str | None = None
    password: str | None = None
    ca: Path | None = None
    certificate: Path | None = None
    key: Path | None = None
    prefix: str = "EDGEFL_"  # of the variables that errors name

    def __post_init__(self) -> None:
        Address.parse(self.url)
        if self.password is not None and self.username is None:
            raise EdgeflError(f"A password is set without a user name. Set {self.prefix}USERNAME too.")
        if self.key and not self.certificate:
            raise EdgeflError(f"A client key is set without its certificate. Set {self.prefix}CERTIFICATE too.")

    def __repr__(self) -> str:
        return f"Access({self.address}, username={self.username!r})"

    @property
    def address(self) -> Address:
        return Address.parse(self.url)

    def tls_context(self) -> ssl.SSLContext:
        """A context that verifies the broker's certificate and name, and presents the client's if there is one."""
        try:
            context = ssl.create_default_context(cafile=self.ca)
        except OSError as error:
            raise EdgeflError(f"Cannot load {self.ca} as a CA certificate in PEM form: {error.strerror}.") from error
        if self.certificate:
            try:
                context.load_cert_chain(self.certificate, self.key, password=self._refuse_passphrase)
            except OSError as error:
                raise EdgeflError(
                    f"Cannot load {self.certificate} and {self.key or 'the key in it'} as a client certificate "
                    f"and its key in PEM form: {error.strerror}."
                ) from error
        address = self.address
        if (address.scheme, address.port) == ("mqtts", 443) and re.search(r"\.amazonaws\.com(\.cn)?$", address.host):
            context.set_alpn_protocols(["x-amzn-mqtt-ca" if self.certificate else "mqtt"])  # or AWS expects HTTPS
        return context

    def _refuse_passphrase(self) -> NoReturn:
        """OpenSSL would otherwise wait at a terminal that a service does not have."""
        raise EdgeflError(f"{self.key or self.certificate} has a passphrase. Remove it with `openssl pkey`.")


def resolve_access(url: str | None, credentials: Path | None, prefix: str = Access.prefix) -> Access:
    """The login in the credentials folder or else in the variables that begin so. `url` replaces the folder's own."""
    if credentials is not None:
        access = _from_folder(Path(credentials))
        access = replace(access, url=url or access.url, prefix=prefix)
        if access.ca and not access.address.encrypted:
            raise EdgeflError(
                f"{access.address} is not encrypted and would expose the login in {credentials}. "
                "Use mqtts:// or wss://."
            )
    elif url is not None:
        access = _from_environment(url, prefix)
    else:
        raise EdgeflError("No broker is named. Give --broker URL or --credentials DIR.")
    address = access.address
    if access.password and not address.encrypted and address.host not in ("localhost", "127.0.0.1", "::1"):
        log.warning("%s is not encrypted, so the password travels in the clear. Prefer mqtts:// or wss://.", address)
    return access


def _from_environment(url: str, prefix: str) -> Access:
    def path(name: str) -> Path | None:
        return Path(value) if (value := os.environ.get(prefix + name)) else None

    password = os.environ.get(f"{prefix}PASSWORD") or None
    if password_file := path("PASSWORD_FILE"):
        if password:
            raise EdgeflError(f"Both {prefix}PASSWORD and {prefix}PASSWORD_FILE are set. Keep one.")
        password = _read(password_file, f"the file that {prefix}PASSWORD_FILE names")
    username = os.environ.get(f"{prefix}USERNAME") or None
    return Access(url, username, password, path("CA"), path("CERTIFICATE"), path("KEY"), prefix)


def _from_folder(folder: Path) -> Access:
    def optional(name: str) -> Path | None:
        return folder / name if (folder / name).exists() else None

    path = folder / "credentials.json"
    try:
        match json.loads(_read(path, str(path))):
            case {"format": int(version)} if version > CREDENTIALS_FORMAT:
                raise EdgeflError(f"{path} was written by a newer edgefl (format {version}). Upgrade this one.")
            case {"format": 1, "url": str(url), "username": str(username)}:
                password_file = optional("password")
                password = _read(password_file, str(password_file)) if password_file else None
                ca, certificate, key = map(optional, ("ca.crt", "client.crt", "client.key"))
                return Access(url, username, password, ca, certificate, key)
    except json.JSONDecodeError as error:
        raise EdgeflError(f"{path}, line {error.lineno}: not JSON. Copy the credentials folder again.") from None
    raise EdgeflError(f'{path} needs "format": 1, "url" and "username". Copy the credentials folder again.')


def _read(path: Path, name: str) -> str:
    try:
        return path.read_text("utf-8-sig").rstrip("\n")
    except OSError as error:
        reason = error.strerror
    except UnicodeDecodeError:
        reason = "it is not UTF-8 text"
    raise EdgeflError(f"Cannot read {name}: {reason}. See docs/security.md for how to give a login.")
