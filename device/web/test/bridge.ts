/** The page's device under Node, for tests/web to hold against the Python one. A line of JSON answers each line. */

import { bytesToHex, hexToBytes } from "@noble/hashes/utils.js";
import { readFileSync } from "node:fs";
import { basename } from "node:path";
import { createInterface } from "node:readline";
import { partsOf } from "../src/data/parts.ts";
import type { Samples } from "../src/data/samples.ts";
import { parseSettings } from "../src/data/settings.ts";
import { Diary } from "../src/diary.ts";
import { EdgeflError } from "../src/errors.ts";
import { reply, task } from "../src/protocol/tasks.ts";
import { Cursor } from "../src/protocol/wire.ts";
import { Device } from "../src/training/device.ts";
import type { ModelFile } from "../src/training/predictor.ts";
import { useRuntime } from "../src/training/runtime.ts";

let device: Device;
let kept: ModelFile | undefined;
let diary: Diary;
const shelf = new Map<string, any>();
const storage = {
  get: async (key: string) => structuredClone(shelf.get(key)),
  set: async (key: string, value: unknown) => void shelf.set(key, structuredClone(value)),
};

function listing(samples: Samples) {
  const x = samples.labels.map((_, position) => [...samples.sample(position)]);
  const targets = samples.labels.map((_, position) => [...samples.targets(position)]);
  return {
    x,
    targets,
    outputs: samples.classes,
    y: samples.labels.map((label) => samples.classes[label]),
    shape: samples.shape,
  };
}

const commands = {
  /** Unless `afresh`, as after a reload. */
  async open({ path, settings, afresh }: { path: string; settings: string; afresh: boolean }) {
    if (afresh) kept = void shelf.clear();
    const { memory } = (diary = await Diary.open(storage, 1n, "phone"));
    const warnings: string[] = [];
    const warn = (message: string) => warnings.push(message);
    device = await Device.open(
      new File([readFileSync(path)], basename(path)),
      parseSettings(settings),
      memory,
      warn,
      kept,
    );
    await storage.set("passed", memory.passed);
    const { samples } = device;
    const { train, validation, notes } = partsOf(
      samples,
      [...samples.classes],
      [],
      parseSettings(settings),
      memory.trained,
      warn,
    );
    await diary.save(false);
    return { train: listing(train), validation: listing(validation), columns: samples.table.columns, warnings, notes };
  },

  async perform(order: { task: string; blobs: [number, string][] }) {
    const blobs = new Map(order.blobs.map(([role, hex]) => [role, hexToBytes(hex)]));
    const done = await device.perform(task.read(new Cursor(hexToBytes(order.task))), blobs, async () => true);
    await diary.save(done.state !== undefined);
    kept = done.model ?? kept;
    return { reply: bytesToHex(reply.write(done.reply)), file: done.model && bytesToHex(done.model.file) };
  },
};

useRuntime(readFileSync("node_modules/onnxruntime-web/dist/ort-wasm-simd-threaded.wasm"));
for await (const line of createInterface({ input: process.stdin })) {
  const request = JSON.parse(line);
  const answer = await commands[request.command as keyof typeof commands](request).catch((error) => {
    if (error instanceof EdgeflError) return { error: error.message };
    throw error;
  });
  console.log(JSON.stringify(answer));
}
