/** A fault that the user can mend. The message names the cause and the cure. */
export class EdgeflError extends Error {}

/** Its words hold nothing of the data, so the coordinator may hear them. */
export class TellableError extends EdgeflError {}

/** Bytes from the coordinator that do not follow docs/internals/protocol.md. */
export class ProtocolError extends TellableError {}

/** A message in another version of the protocol. */
export class VersionError extends ProtocolError {}

/** Numbers that are no longer finite. The job's settings are to blame rather than the device. */
export class DivergedError extends TellableError {}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}
