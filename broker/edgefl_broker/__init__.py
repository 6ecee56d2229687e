"""The wire protocol and the MQTT link. Internal: docs/protocol.md is the contract."""
