/** What the phone keeps for one job, in IndexedDB. It is format 1; a later format takes new keys, or names itself. */

import { createStore, del, entries, get, set, type UseStore } from "idb-keyval";
import type { Recording } from "./motion/recordings.ts";
import type { News } from "./page/news.ts";
import type { KeptModel } from "./training/predictor.ts";
import type { Memory } from "./training/states.ts";

interface Items {
  device: string;
  file: File; // a copy, so that a reload needs no second pick
  news: News;
  model: KeptModel;
  previousModel: KeptModel;
  owner: string; // the run and the device that the next two belong to
  states: Memory["states"];
  trained: Memory["trained"];
  passed: Memory["passed"];
  batches: { format: 1; run: bigint; batches: Memory["batches"] }; // whatever name the phone joins under
  secrets: { format: 1; owner: string; secrets: Memory["secrets"] }; // from an upload on, so that its sum can be opened
}

export class Storage {
  private readonly items: UseStore;
  private readonly tapes: UseStore;

  /** `failed` hears of what could not be kept, as in a private tab or on a full phone. The page goes on without. */
  constructor(
    job: string,
    private readonly failed: (message: string) => void,
  ) {
    this.items = createStore(`edgefl/1/${job}/items`, "items");
    this.tapes = createStore(`edgefl/1/${job}/recordings`, "recordings");
  }

  get<Key extends keyof Items>(key: Key): Promise<Items[Key] | undefined> {
    return this.attempt(() => get(key, this.items));
  }

  async set<Key extends keyof Items>(key: Key, value: Items[Key] | undefined): Promise<void> {
    await this.attempt(() => (value === undefined ? del(key, this.items) : set(key, value, this.items)));
  }

  /** Oldest first. */
  async recordings(): Promise<Recording[]> {
    return (await this.attempt(() => entries<number, Recording>(this.tapes)))?.map(([, recording]) => recording) ?? [];
  }

  async keepRecording(recording: Recording): Promise<void> {
    await this.attempt(() => set(recording.began, recording, this.tapes));
  }

  async deleteRecording(recording: Recording): Promise<void> {
    await this.attempt(() => del(recording.began, this.tapes));
  }

  private async attempt<T>(action: () => Promise<T>): Promise<T | undefined> {
    try {
      return await action();
    } catch {
      this.failed("This browser is not storing the page's data, so a reload would lose recordings and the model.");
      return undefined;
    }
  }
}
