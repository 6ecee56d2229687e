"""The wire protocol, free of I/O. docs/internals/protocol.md is the contract."""
