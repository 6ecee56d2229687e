/** A device's memory of a run, kept in the browser's storage so that it outlasts a reload. */

import type { Storage } from "./storage.ts";
import { emptyMemory, type Memory } from "./training/states.ts";

type Shelf = Pick<Storage, "get" | "set">;

export class Diary {
  private saved: { trained: number; batches: number; secrets: Memory["secrets"] };

  private constructor(
    readonly memory: Memory,
    private readonly storage: Shelf,
    private readonly run: bigint,
    private readonly owner: string,
  ) {
    this.saved = this.marks();
  }

  static async open(storage: Shelf, run: bigint, device: string): Promise<Diary> {
    const [memory, owner] = [emptyMemory(), `${run} ${device}`];
    memory.passed = (await storage.get("passed")) ?? memory.passed;
    if ((await storage.get("owner")) === owner) {
      memory.states = (await storage.get("states")) ?? memory.states;
      memory.trained = (await storage.get("trained")) ?? memory.trained;
    } else {
      await Promise.all([storage.set("states", undefined), storage.set("trained", undefined)]);
      await storage.set("owner", owner);
    }
    const [floor, masks] = [await storage.get("batches"), await storage.get("secrets")];
    if (floor?.format === 1 && floor.run === run) memory.batches = floor.batches;
    if (masks?.format === 1 && masks.owner === owner) memory.secrets = masks.secrets;
    return new Diary(memory, storage, run, owner);
  }

  isOf(run: bigint, device: string): boolean {
    return this.owner === `${run} ${device}`;
  }

  /** Store what a task has changed, before its reply leaves. Secrets that hide an update are never stored. */
  async save(newState: boolean): Promise<void> {
    const [{ storage, run, owner, saved }, { states, trained, batches, secrets }] = [this, this.memory];
    if (newState) await storage.set("states", states);
    if (trained.size > saved.trained) await storage.set("trained", trained);
    if (batches.changes > saved.batches) await storage.set("batches", { format: 1, run, batches });
    if (secrets !== saved.secrets && !secrets.own) await storage.set("secrets", { format: 1, owner, secrets });
    this.saved = this.marks();
  }

  private marks(): Diary["saved"] {
    const { trained, batches, secrets } = this.memory;
    return { trained: trained.size, batches: batches.changes, secrets };
  }
}
