/** The worker, which reads the data, trains and predicts, so that the page and the link never wait for any of it. */

import { parseSettings } from "./data/settings.ts";
import { Diary } from "./diary.ts";
import { EdgeflError, messageOf } from "./errors.ts";
import { logOf, logSettings } from "./motion/recordings.ts";
import type { Holdings, Order, Report, Source } from "./orders.ts";
import { FLOOR } from "./privacy/batches.ts";
import { backoff } from "./protocol/transfer.ts";
import { Storage } from "./storage.ts";
import { Device } from "./training/device.ts";
import { filePredictor, inWords, type Predictor } from "./training/predictor.ts";
import { useRuntime } from "./training/runtime.ts";
import type { Memory } from "./training/states.ts";

const LISTEN_EVERY = 100; // milliseconds of training between looks at the inbox

type Of<Type> = Extract<Order, { type: Type }>;

const runtime = fetchRuntime();
const predictors: { kept?: ReturnType<typeof filePredictor>; round?: Predictor } = {};
let opened: { device: Device; order: Of<"prepare">; storage: Storage } | undefined;
let diary: Diary | undefined;
let queue = Promise.resolve();
let newest: Order | undefined;
let listenedAt = 0;

self.onmessage = ({ data: order }: MessageEvent<Order>) => {
  if (order.type === "keep") return keep(order);
  if (order.type === "predict") return void predict(order);
  if (order.type !== "renew") newest = order;
  queue = queue.then(() => obey(order)).catch((error) => report({ type: "failure", message: messageOf(error) }));
};

async function obey(order: Order): Promise<void> {
  if (order.type === "prepare") await prepare(order);
  if (order.type === "renew") await renew(order.source);
  if (order.type === "perform" && order === newest) await perform(order);
}

async function prepare(order: Of<"prepare">): Promise<void> {
  const storage = new Storage(order.job, warn);
  if (!diary?.isOf(order.run, order.device)) diary = await Diary.open(storage, order.run, order.device);
  opened = { device: await open(order.source, order.settings, diary.memory, storage), order, storage };
  const { count } = opened.device.samples;
  if (count < FLOOR) {
    throw new EdgeflError(
      `The data gives ${count} of the ${FLOOR} samples that a phone needs to send anything. Add more.`,
    );
  }
  report({ type: "loading", ...holdings(opened.device) });
  await runtime;
  report({ type: "ready", session: order.session });
}

async function renew(source: Source): Promise<void> {
  if (!opened) return;
  opened.device = await open(source, opened.order.settings, opened.device.memory, opened.storage);
  report({ type: "read", ...holdings(opened.device) });
}

function holdings({ samples }: Device): Holdings {
  return { samples: samples.count, labels: samples.classes.length };
}

async function open(source: Source, json: string, memory: Memory, storage: Storage): Promise<Device> {
  const given = parseSettings(json);
  const [file, settings] =
    source instanceof File
      ? [source, given]
      : [logOf(source, given.objective === "classification" ? given.label : ""), logSettings(source, given)];
  if (given.objective !== "anomaly") return Device.open(file, settings, memory, warn);
  const kept = await storage.get("model");
  if (kept) await runtime;
  const device = await Device.open(file, settings, memory, warn, kept);
  await storage.set("passed", memory.passed);
  return device;
}

async function perform(order: Of<"perform">): Promise<void> {
  if (!opened) return;
  const { reply, model, predictor, state } = await opened.device.perform(order.task, order.blobs, () =>
    isWanted(order),
  );
  await diary!.save(state !== undefined);
  if (predictor) report({ type: "learning", card: (predictors.round = predictor).card });
  report({ type: "done", reply, model });
}

function keep({ model }: Of<"keep">): void {
  const earlier = predictors.kept;
  predictors.kept = runtime.then(() => filePredictor(model));
  void earlier?.then((predictor) => predictor.release());
}

async function predict({ by, x }: Of<"predict">): Promise<void> {
  try {
    const predictor = (await predictors[by])!;
    report({ type: "prediction", words: inWords(predictor.card, await predictor.predict(x)) });
  } catch (error) {
    report({ type: "prediction", words: ["–", `The model did not run: ${messageOf(error)}`] });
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
    } catch {
      warn("The training code did not arrive from the coordinator, and is being asked for again.");
      await sleep(backoff(1, attempts));
    }
  }
}

function sleep(seconds: number): Promise<void> {
  return new Promise((resolve) => setTimeout(resolve, 1000 * seconds));
}

function warn(message: string): void {
  report({ type: "warning", message });
}

function report(news: Report): void {
  self.postMessage(news);
}
