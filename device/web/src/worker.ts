/** The worker, which reads the file and trains, so that the page and the link never wait for either. */

import { messageOf } from "./errors.ts";
import type { Order, Report } from "./orders.ts";
import { backoff } from "./protocol/transfer.ts";
import { Device } from "./training/device.ts";
import { useRuntime } from "./training/program.ts";

const LISTEN_EVERY = 100; // milliseconds of training between looks at the inbox

const runtime = fetchRuntime();
let opened: { device: Device; run: bigint; settings: string } | undefined;
let queue = Promise.resolve();
let newest: Order | undefined;
let listenedAt = 0;

self.onmessage = ({ data: order }: MessageEvent<Order>) => {
  newest = order;
  queue = queue.then(() => obey(order)).catch((error) => report({ type: "failure", message: messageOf(error) }));
};

async function obey(order: Order): Promise<void> {
  if (order.type === "prepare") {
    const { file, session, run, settings } = order;
    if (opened?.run !== run || opened.settings !== settings) {
      const device = await Device.open(file, settings, (message) => report({ type: "warning", message }));
      opened = { device, run, settings };
    }
    report({ type: "loading", samples: opened.device.samples.labels.length });
    await runtime;
    report({ type: "ready", session });
  } else if (order.type === "perform" && opened && order === newest) {
    report({ type: "done", ...(await opened.device.perform(order.task, order.blobs, () => isWanted(order))) });
  }
}

/** Orders arrive only between the event loop's turns, and ONNX Runtime's promises never end one. */
async function isWanted(order: Order): Promise<boolean> {
  if (performance.now() - listenedAt > LISTEN_EVERY) {
    await sleep(0);
    listenedAt = performance.now();
  }
  return order === newest;
}

/** ONNX Runtime would fetch its code itself, but gives up for good if the link drops meanwhile. */
async function fetchRuntime(): Promise<void> {
  for (let attempts = 0; ; attempts++) {
    try {
      const response = await fetch("runtime.wasm");
      if (!response.ok) throw new Error(response.statusText);
      return useRuntime(await response.arrayBuffer());
    } catch (error) {
      report({ type: "warning", message: `Loading the training code is being tried again: ${messageOf(error)}` });
      await sleep(backoff(1, attempts));
    }
  }
}

function sleep(seconds: number): Promise<void> {
  return new Promise((resolve) => setTimeout(resolve, 1000 * seconds));
}

function report(news: Report): void {
  self.postMessage(news);
}
