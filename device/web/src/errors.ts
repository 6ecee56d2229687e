/** A fault that the user can mend. The message names the cause and the cure. */
export class EdgeflError extends Error {}

/** Bytes from the coordinator that do not follow docs/internals/protocol.md. */
export class ProtocolError extends EdgeflError {}

/** A fault of the job's settings, which any device would meet. */
export class JobError extends EdgeflError {}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}
