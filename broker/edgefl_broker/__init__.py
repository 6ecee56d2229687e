"""The wire protocol and the MQTT link. Internal: docs/internals/protocol.md is the contract."""
