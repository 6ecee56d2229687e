"""A Mosquitto broker for a fleet: TLS, a login for each device, and topic rules that keep devices apart."""

from edgefl_broker.admin.mosquitto.folder import BrokerFolder
from edgefl_broker.admin.mosquitto.logins import add_coordinator, add_devices, revoke_login
from edgefl_broker.admin.mosquitto.setup import init_broker, renew_certificate
