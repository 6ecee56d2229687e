/** What the page finds in the browser's storage. */

import assert from "node:assert/strict";
import { test } from "node:test";
import { Diary } from "../src/diary.ts";
import { Side, sidesOf } from "../src/privacy/batches.ts";
import { range } from "../src/numbers.ts";
import { start } from "../src/privacy/masking.ts";

function shelf(items: Record<string, any>) {
  return {
    get: async (key: string) => structuredClone(items[key]),
    set: async (key: string, value: unknown) => void (items[key] = structuredClone(value)),
  };
}

test("what a page without sums or masks stored opens whole", async () => {
  const states = new Map([[5n, { lineage: 3, residual: Float32Array.of(1, 2) }]]);
  const { memory } = await Diary.open(shelf({ owner: "7 phone", states, trained: new Set([11]) }), 7n, "phone");
  assert.deepEqual([memory.states, [...memory.trained], memory.batches.list, memory.secrets], [states, [11], [], {}]);
});

test("the floor's record outlasts another name, and not another run", async () => {
  const storage = shelf({});
  const diary = await Diary.open(storage, 7n, "phone");
  const samples = range(12).map((key) => ({ key, group: 0, wanted: Side.Training }));
  sidesOf(diary.memory.batches, samples, true);
  await diary.save(false);
  assert.equal((await Diary.open(storage, 7n, "renamed")).memory.batches.of.size, 12);
  assert.equal((await Diary.open(storage, 8n, "phone")).memory.batches.of.size, 0);
});

test("an update that waits for its masks is not stored, and nor are they", async () => {
  const items: Record<string, unknown> = {};
  const diary = await Diary.open(shelf(items), 7n, "phone");
  [, diary.memory.secrets] = start([Float32Array.of(1)]);
  await diary.save(false);
  assert.equal(items.secrets, undefined);
});
