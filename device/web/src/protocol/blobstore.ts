/** The blobs that the page holds, under their digests, so that each travels once. */

import { ProtocolError } from "../errors.ts";
import { applyDifference } from "./codecs.ts";
import { blobNamed, Role, type BlobName, type Blobs, type Task } from "./tasks.ts";
import { digestOf } from "./wire.ts";

const FOR_THE_RUN = [Role.Classes, Role.Columns, Role.Program, Role.Constants, Role.SharedSamples];

/** Blobs that serve a whole run stay. The others go once two of the device's rounds have not named them. */
export class BlobStore {
  private readonly held = new Map<string, { data: Uint8Array; lastTurn: number }>();
  private round = -1;
  private turn = 0; // counts the rounds in which this device took part

  begin(task: Task): void {
    if (task.round !== this.round) [this.round, this.turn] = [task.round, this.turn + 1];
    for (const { role, digest } of task.blobs) {
      const data = this.held.get(digest)?.data;
      if (data) this.keep(role, digest, data);
    }
    for (const [digest, { lastTurn }] of this.held) if (lastTurn < this.turn) this.held.delete(digest);
  }

  /** What to pull next: a difference in place of the model, where the model that it applies to is held. */
  missing(task: Task): BlobName | undefined {
    const name = needed(task).find(({ digest }) => !this.held.has(digest));
    const difference = blobNamed(task, Role.ModelDifference);
    const applies = name?.role === Role.Model && difference && this.base(task) && !this.held.has(difference.digest);
    return applies ? difference : name;
  }

  /** Keep a blob, unless it is damaged. */
  put(task: Task, { role, digest }: BlobName, data: Uint8Array): void {
    if (digestOf(data) !== digest) return;
    this.keep(role, digest, data);
    const base = this.base(task);
    if (role !== Role.ModelDifference || !base) return;
    try {
      const model = applyDifference(base, data);
      this.keep(Role.Model, digestOf(model), model);
    } catch (error) {
      if (!(error instanceof ProtocolError)) throw error; // the model is still missing, and is pulled whole
    }
  }

  load(task: Task): Blobs {
    return new Map(needed(task).map(({ role, digest }) => [role, this.held.get(digest)!.data]));
  }

  private base(task: Task): Uint8Array | undefined {
    return this.held.get(blobNamed(task, Role.ModelBase)?.digest ?? "")?.data;
  }

  private keep(role: Role, digest: string, data: Uint8Array): void {
    this.held.set(digest, { data, lastTurn: FOR_THE_RUN.includes(role) ? Infinity : this.turn + 1 });
  }
}

function needed(task: Task): BlobName[] {
  return task.blobs.filter(({ role }) => role in Role && role !== Role.ModelBase && role !== Role.ModelDifference);
}
