"""Making a broker folder, and renewing its certificate."""

import os
import re
import stat
from collections.abc import Sequence
from datetime import datetime
from ipaddress import ip_address
from pathlib import Path
from typing import TYPE_CHECKING

from edgefl_broker import log
from edgefl_broker.admin.mosquitto import certificates
from edgefl_broker.admin.mosquitto.config import DEVICE_RULES, configuration, coordinator_rules
from edgefl_broker.admin.mosquitto.folder import (
    PRIVATE,
    PUBLIC,
    BrokerFolder,
    create_file,
    file_errors,
    replace_file,
    require_own_system,
)
from edgefl_broker.admin.mosquitto.logins import COORDINATOR, add_devices
from edgefl_broker.errors import EdgeflError

if TYPE_CHECKING:
    from pwd import struct_passwd


_HOST_NAME = re.compile(r"([a-z0-9][a-z0-9_-]{0,62}\.)*(?![0-9]+$)[a-z0-9][a-z0-9_-]{0,62}")


def init_broker(
    directory: Path | str,
    hosts: Sequence[str],
    *,
    port: int = 8883,
    websocket_port: int | None = 8884,
    bind: str | None = None,
) -> BrokerFolder:
    """Fill a new or empty folder with a configuration, certificates and the coordinator's credentials.

    `hosts` are the names or addresses by which clients reach the broker. It listens on every interface, or on `bind`.
    With `websocket_port` None it has no listener for phones, which some builds of Mosquitto cannot open.
    """
    require_own_system()
    names = tuple(dict.fromkeys(map(_host, [hosts] if isinstance(hosts, str) else hosts)))
    if not names:
        raise EdgeflError("Give --host: the name or address by which devices reach the broker.")
    if port == websocket_port or not all(0 < one < 2**16 for one in (port, websocket_port) if one is not None):
        raise EdgeflError(f"The ports are {port} and {websocket_port}. Give two different ones from 1 to 65535.")
    try:
        address = None if bind is None else ip_address(bind)
    except ValueError:
        raise EdgeflError(f"--bind is {bind!r}. Give an IP address of this machine, such as 127.0.0.1.") from None
    folder = BrokerFolder(Path(directory).resolve(), names, port, websocket_port or 0)
    if not str(folder.path).isprintable():
        raise EdgeflError(f"Mosquitto's configuration cannot name the folder {str(folder.path)!r}. Choose another.")

    ca_key, key = certificates.new_key(), certificates.new_key()
    ca = certificates.authority_certificate(ca_key, names)
    with file_errors():
        folder.path.mkdir(parents=True, exist_ok=True)
        if any(folder.path.iterdir()):
            raise EdgeflError(f"{folder.path} is not empty, and nothing in it was changed. Give a new folder.")
        folder.path.chmod(0o755)
        user = _mosquitto_user(folder.path)
        create_file(folder.config, configuration(folder, user.pw_name, address), PUBLIC)
        create_file(folder.ca, ca, PUBLIC)
        create_file(folder.ca_key, ca_key, PRIVATE)
        create_file(folder.certificate, certificates.server_certificate(key, names, ca, ca_key), PUBLIC)
        rules = DEVICE_RULES + coordinator_rules(COORDINATOR, "+")
        for path, text in {folder.key: key, folder.acl: rules, folder.passwords: ""}.items():
            create_file(path, text, PRIVATE)
            os.chown(path, user.pw_uid, user.pw_gid if os.geteuid() == 0 else -1)
        folder.save()
    add_devices(folder.path, [COORDINATOR])
    return folder


def renew_certificate(directory: Path | str) -> datetime:
    """Issue the broker's certificate anew and return when it expires. Devices keep the credentials they have."""
    folder = BrokerFolder.open(directory)
    with folder.changing():
        try:
            key, ca, ca_key = (path.read_text("utf-8") for path in (folder.key, folder.ca, folder.ca_key))
            certificate = certificates.server_certificate(key, folder.hosts, ca, ca_key)
        except (ValueError, TypeError) as error:
            raise EdgeflError(
                f"server.key, ca.crt or ca.key in {folder.path} is not as `edgefl broker init` wrote it. "
                "Restore it, or renew the certificate where it came from."
            ) from error
        replace_file(folder.certificate, certificate)
    return certificates.expiry(certificate)


def _host(text: str) -> str:
    try:
        address = ip_address(text)
    except ValueError:
        if _HOST_NAME.fullmatch(text.lower()):
            return text.lower()
    else:
        if not address.is_unspecified and "%" not in text:
            return str(address)
    raise EdgeflError(
        f"--host is {text!r}. Give the bare name or address by which devices reach the broker, "
        "such as broker.example.com or 192.168.1.20."
    )


def _mosquitto_user(path: Path) -> "struct_passwd":
    """Whom Mosquitto becomes when root starts it, which must be a user that can read the folder."""
    import pwd

    owner = pwd.getpwuid(os.geteuid())
    if owner.pw_uid != 0:
        return owner
    if closed := [parent for parent in path.parents if not parent.stat().st_mode & stat.S_IXOTH]:
        obstacle = f"no other user can enter {closed[-1]}. For a real fleet use a folder such as /etc/edgefl/broker"
    else:
        try:
            return pwd.getpwnam("mosquitto")
        except KeyError:
            obstacle = 'there is no user "mosquitto". For a real fleet install Mosquitto first'
    log.warning("Mosquitto is set to run as root, because %s.", obstacle)
    return owner
