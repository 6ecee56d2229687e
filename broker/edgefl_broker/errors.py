"""The exceptions of every edgefl package above the kernels."""


class EdgeflError(Exception):
    """Something the user can mend. The message names the cause and the cure."""


class TellableError(EdgeflError):
    """Its words hold nothing of a device's data, so they may leave the device. Those of other errors stay there."""


class ProtocolError(TellableError):
    """Bytes from a peer that do not follow docs/internals/protocol.md."""


class VersionError(ProtocolError):
    """A message in another version of the protocol."""

    def __init__(self, theirs: int, ours: int) -> None:
        super().__init__(f"it is in protocol version {theirs}, and this side speaks {ours}")
        self.theirs = theirs


class DivergedError(ProtocolError):
    """Numbers that are no longer finite. The job's settings are to blame rather than a device."""
