/** A fault that the user can mend. The message names the cause and the cure. */
export class EdgeflError extends Error {}

/** Bytes from the coordinator that do not follow docs/protocol.md. */
export class ProtocolError extends EdgeflError {}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}
