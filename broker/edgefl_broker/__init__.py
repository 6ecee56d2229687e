"""The wire protocol and the MQTT link. Internal: docs/internals/protocol.md is the contract."""

import logging

log = logging.getLogger("edgefl")  # of every package
