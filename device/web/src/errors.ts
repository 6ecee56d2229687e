/** A fault that the user can mend. The message names the cause and the cure. */
export class EdgeflError extends Error {}

/** Bytes from the coordinator that do not follow docs/internals/protocol.md. */
export class ProtocolError extends EdgeflError {}

/** A message in another version of the protocol. */
export class VersionError extends ProtocolError {}

/** Numbers that are no longer finite. The job's settings are to blame rather than the device. */
export class DivergedError extends EdgeflError {}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}
