/** What the page and its worker say to each other. */

import type { Blobs, Reply, Task } from "./protocol/tasks.ts";

export type Order =
  | { type: "prepare"; file: File; session: number; run: bigint; settings: string }
  | { type: "perform"; task: Task; blobs: Blobs }
  | { type: "cancel" };

export type Report =
  | { type: "loading"; samples: number }
  | { type: "ready"; session: number }
  | { type: "done"; reply: Reply; modelFile?: Uint8Array }
  | { type: "warning"; message: string }
  | { type: "failure"; message: string };
