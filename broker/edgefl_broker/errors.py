"""The exceptions of every edgefl package above the kernels."""


class EdgeflError(Exception):
    """Something the user can mend. The message names the cause and the cure."""


class ProtocolError(EdgeflError):
    """Bytes from a peer that do not follow docs/internals/protocol.md."""
