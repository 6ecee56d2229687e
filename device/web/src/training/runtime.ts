/** Starting ONNX Runtime. */

import { env, InferenceSession } from "onnxruntime-web/wasm";

const MOST_PAGES = 16384; // of 64 KiB: 1 GiB

/** Call this once before any graph runs. */
export function useRuntime(wasm: ArrayBufferLike | Uint8Array): void {
  env.wasm.wasmBinary = wasm;
  env.wasm.numThreads = 1; // more would need cross-origin isolation, which an insecure origin cannot have
  env.logLevel = "error";
  WebAssembly.Memory = new Proxy(WebAssembly.Memory, { construct: (Memory, [asked]) => modestMemory(Memory, asked) });
}

export function sessionOf(graph: Uint8Array): Promise<InferenceSession> {
  return InferenceSession.create(graph, { executionProviders: ["wasm"], logSeverityLevel: 3 });
}

/** ONNX Runtime reserves 4 GiB, has no setting for less, and iOS may refuse that much (its issue 22086). */
function modestMemory(Memory: typeof WebAssembly.Memory, asked: WebAssembly.MemoryDescriptor): WebAssembly.Memory {
  for (let maximum = Math.min(asked.maximum ?? MOST_PAGES, MOST_PAGES); ; maximum >>= 1) {
    try {
      return new Memory({ ...asked, maximum: Math.max(maximum, asked.initial) });
    } catch (error) {
      if (maximum <= asked.initial) throw error;
    }
  }
}
