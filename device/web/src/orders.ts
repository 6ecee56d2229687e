/** What the page and its worker say to each other. */

import type { Recorded } from "./motion/recordings.ts";
import type { Blobs, Reply, Task } from "./protocol/tasks.ts";
import type { KeptModel, ModelCard, ModelFile } from "./training/predictor.ts";

export type Source = File | Recorded;

export interface Holdings {
  samples: number;
  labels: number; // or outputs, where the job has no classes
}

export type Order =
  | { type: "prepare"; job: string; device: string; source: Source; session: number; run: bigint; settings: string }
  | { type: "renew"; source: Source } // more recordings, for the tasks to come
  | { type: "perform"; task: Task; blobs: Blobs }
  | { type: "cancel" }
  | { type: "keep"; model: KeptModel } // what "kept" predictions use from now on
  | { type: "predict"; by: "kept" | "round"; x: Float32Array };

export type Report =
  | ({ type: "loading" } & Holdings)
  | ({ type: "read" } & Holdings)
  | { type: "ready"; session: number }
  | { type: "done"; reply: Reply; model?: ModelFile }
  | { type: "learning"; card: ModelCard } // the weights of this round can be tried
  | { type: "prediction"; words: [string, string] }
  | { type: "warning"; message: string }
  | { type: "failure"; message: string };

/** The page's end of the worker, which starts with the first order. */
export class Helper {
  private worker?: Worker;
  private readonly listeners = new Set<(report: Report) => void>();

  order(order: Order): void {
    (this.worker ??= this.start()).postMessage(order);
  }

  /** Returns a way to stop listening. */
  listen(listener: (report: Report) => void): () => void {
    this.listeners.add(listener);
    return () => this.listeners.delete(listener);
  }

  private start(): Worker {
    const worker = new Worker("worker.js", { type: "module" });
    const tell = (report: Report) => this.listeners.forEach((listener) => listener(report));
    worker.onmessage = ({ data }) => tell(data);
    worker.onerror = () => {
      this.worker = undefined;
      worker.terminate();
      const causes = "The coordinator may have stopped before it was fetched, or the browser may be too old";
      tell({ type: "failure", message: `The training code did not start. ${causes}.` });
    };
    return worker;
  }
}
