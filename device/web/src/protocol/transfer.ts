/** Chunked transfer. The receiver pulls, so that a lost chunk costs that chunk and nothing else. Times are seconds. */

import { WINDOW, type Chunk, type Pull } from "./messages.ts";
import type { BlobName } from "./tasks.ts";

export const CHUNK = 3900; // Mosquitto 2.0 slows to 41 kB/s on WebSocket messages over 4,000 bytes
const LONGEST_WAIT = 10;

/** The time until the next try, with jitter so that a fleet does not retry in step. */
export function backoff(first: number, attempts: number): number {
  return Math.min(first * 2 ** attempts, LONGEST_WAIT) * (1 + Math.random() / 4);
}

/** The chunks that a pull asks for, as far as the blob reaches. */
export function* answer({ digest, offset, length, chunk }: Pull, blob: Uint8Array): Generator<Chunk> {
  const end = Math.min(offset + length, blob.length);
  for (let start = offset; start < end; start += chunk) {
    yield { digest, offset: start, data: blob.subarray(start, Math.min(start + chunk, end)) };
  }
}

/** How many chunks to ask for at a time, and how long to wait for the next one. */
export class Pace {
  chunks = 2;
  private usualWait = 0.25;

  patience(attempts: number): number {
    return backoff(Math.max(0.75, 3 * this.usualWait), attempts);
  }

  answered(wait: number): void {
    this.usualWait += (wait - this.usualWait) / 4;
  }

  arrived(): void {
    this.chunks = Math.min(2 * this.chunks, WINDOW);
  }

  lost(): void {
    this.chunks = Math.ceil(this.chunks / 2);
  }
}

/** The receiving end of one blob. */
export class Download {
  readonly data: Uint8Array;
  private readonly missing: Set<number>; // the chunks' offsets, ascending
  private awaited = new Set<number>();
  private askedAt: number | undefined;
  private dueAt = 0;
  private attempts = 0;

  constructor(
    readonly name: BlobName,
    private readonly pace: Pace,
  ) {
    this.data = new Uint8Array(name.length);
    this.missing = new Set(Array.from({ length: Math.ceil(name.length / CHUNK) }, (_, index) => index * CHUNK));
  }

  get complete(): boolean {
    return !this.missing.size;
  }

  /** The link was cut, so there is no point in waiting for the burst. */
  hurry(): void {
    this.dueAt = 0;
  }

  /** A pull for the first gap, once the last burst has arrived or is overdue. */
  pull(now: number): Pull | undefined {
    if (now < this.dueAt) return undefined;
    if (this.awaited.size) {
      this.attempts++;
      this.pace.lost();
    }
    const [offset] = this.missing;
    let end = offset;
    this.awaited = new Set();
    for (; this.missing.has(end) && this.awaited.size < this.pace.chunks; end += CHUNK) this.awaited.add(end);
    this.askedAt = now;
    this.dueAt = now + this.pace.patience(this.attempts);
    return { digest: this.name.digest, offset, length: Math.min(end, this.data.length) - offset, chunk: CHUNK };
  }

  /** Store a chunk, unless it is a duplicate or of another blob. */
  take({ digest, offset, data }: Chunk, now: number): void {
    const fits = digest === this.name.digest && data.length === Math.min(CHUNK, this.data.length - offset);
    if (!fits || !this.missing.delete(offset)) return;
    this.data.set(data, offset);
    if (!this.awaited.delete(offset)) return;
    if (this.askedAt !== undefined) this.pace.answered(now - this.askedAt);
    this.askedAt = undefined;
    this.dueAt = this.awaited.size ? now + this.pace.patience(0) : now;
    if (!this.awaited.size) {
      if (!this.attempts) this.pace.arrived();
      this.attempts = 0;
    }
  }
}
