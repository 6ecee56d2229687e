/** ONNX Runtime where, as on an iPhone, a large reservation of memory is refused. */

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { sessionOf, useRuntime } from "../src/training/runtime.ts";

test("it asks for 1 GiB, and then for less until it is given some", async () => {
  const asked: number[] = [];
  WebAssembly.Memory = new Proxy(WebAssembly.Memory, {
    construct(Memory, [descriptor]) {
      asked.push(descriptor.maximum / 16);
      if (descriptor.maximum > 4096) throw new RangeError("Out of memory");
      return new Memory(descriptor);
    },
  });
  useRuntime(readFileSync("node_modules/onnxruntime-web/dist/ort-wasm-simd-threaded.wasm"));
  await assert.rejects(sessionOf(Uint8Array.of(255)), /protobuf parsing failed/); // so the runtime is running
  assert.deepEqual(asked, [1024, 512, 256]);
});
