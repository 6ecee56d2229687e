/** What a device remembers between rounds, under the id of the task that left it. */

import type { Trained } from "../data/validation.ts";
import { noBatches, type Batches } from "../privacy/batches.ts";
import type { Secrets } from "../privacy/masking.ts";
import type { Task } from "../protocol/tasks.ts";

/** Which samples it has added to the fleet's sums. */
export interface Counted {
  format: 1;
  digest: string; // of the features
  keys: Map<number, boolean>; // whether each is in the training part's sums too
  features: Float64Array; // Σf over them
}

export interface State {
  lineage?: number; // the model that the residual belongs to
  residual?: Float32Array; // what quantization has dropped so far
  control?: Float32Array; // SCAFFOLD's c_i
  personal?: Float32Array; // its own weights, then buffers
  counted?: Counted;
}

export type States = Map<bigint, State>;

/** All that it remembers of a run. */
export interface Memory {
  states: States;
  trained: Trained;
  passed: Map<number, boolean>; // whether a detector may learn the sample of each fingerprint; it outlasts the run
  batches: Batches;
  secrets: Secrets; // of the masked sum in hand
}

export function emptyMemory(): Memory {
  return { states: new Map(), trained: new Set(), passed: new Map(), batches: noBatches(), secrets: {} };
}

/** Keep the checkpoint's state, the last counted one, and the one that may yet be counted. */
export function saveState(states: States, task: Task, state: State): void {
  for (const id of states.keys()) if (id !== task.after && id !== task.saved) states.delete(id);
  states.set(task.id, state);
}
