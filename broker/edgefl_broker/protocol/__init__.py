"""The wire protocol, free of I/O. docs/protocol.md is the contract."""
