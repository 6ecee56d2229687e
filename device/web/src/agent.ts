/** The device's main loop: it joins the link, the protocol and the worker. */

import { ProtocolError } from "./errors.ts";
import { Link, type Login } from "./link.ts";
import type { Order, Report } from "./orders.ts";
import { Ability, decode, encode, Status, type Welcome } from "./protocol/messages.ts";
import { Session, type Host } from "./protocol/session.ts";
import { Kind, reply, type Task } from "./protocol/tasks.ts";
import { CHUNK } from "./protocol/transfer.ts";

const TICK = 100; // milliseconds
const PATIENCE = 15; // seconds of silence before the page says what to check
const ABILITIES = 2 ** (Ability.CachedFeatures + 1) - 1 - 2 ** Ability.Herding - 2 ** Ability.Augmentation;

export interface Progress {
  activity: string;
  bytesSent: number;
  samples?: number;
  round?: number;
  loss?: number;
}

export interface View {
  show(progress: Progress): void;
  warn(message: string): void;
  offerModel(file: Uint8Array): void;
  /** The device has left: because of a problem, or else because the job is finished. */
  ended(problem?: string): void;
}

export class Agent {
  private readonly worker = new Worker("worker.js", { type: "module" });
  private readonly timer = setInterval(() => this.tick(), TICK);
  private readonly progress: Progress = { activity: "Looking for the coordinator", bytesSent: 0 };
  private readonly session: Session;
  private readonly link: Link;
  private offlineSince = now();
  private over = false;

  constructor(
    private readonly login: Login,
    private readonly file: File,
    private readonly view: View,
  ) {
    const host: Host = {
      send: (message) => this.link.publish(message.kind, encode(message)),
      welcomed: (welcome) => this.onWelcome(welcome),
      perform: (task, blobs) => {
        this.onTask(task);
        this.order({ type: "perform", task, blobs });
      },
      cancel: () => this.order({ type: "cancel" }),
    };
    const [boot] = crypto.getRandomValues(new Uint32Array(1));
    const hello = { abilities: ABILITIES, boot, maxChunk: CHUNK, memory: 0n, program: "00".repeat(16), model: "" };
    this.session = new Session(hello, host, now());
    this.link = new Link(login, {
      connected: () => this.session.connected(now()),
      received: (kind, payload) => this.onMessage(kind, payload),
      failed: (problem) => this.end(problem),
    });
    this.worker.onmessage = ({ data }: MessageEvent<Report>) => this.onReport(data);
    this.worker.onerror = () => this.end("The training code did not start. Load the page again, in a recent browser.");
  }

  leave(): void {
    this.over = true;
    clearInterval(this.timer);
    this.worker.terminate();
    this.link.close();
  }

  private tick(): void {
    if (this.over) return;
    if (this.link.online) this.offlineSince = now();
    this.session.tick(now());
    this.view.show({
      ...this.progress,
      activity: this.trouble() ?? this.progress.activity,
      bytesSent: this.link.bytesSent,
    });
  }

  private trouble(): string | undefined {
    const { broker, job } = this.login;
    if (!this.link.online) {
      // A browser does not say why a WebSocket failed.
      const certificate = broker.startsWith("wss:") ? ", and that this phone trusts its certificate" : "";
      if (now() - this.offlineSince < PATIENCE / 3) return "Connecting to the broker";
      return `Still trying to reach ${broker}. Check the network${certificate}.`;
    }
    if (now() - this.session.lastHeard < Math.max(PATIENCE, 2 * this.session.heartbeat)) return undefined;
    return `No word from the coordinator. Check that it is serving "${job}", and that the broker's access rules allow this device.`;
  }

  private onMessage(kind: string, payload: Uint8Array): void {
    if (this.over) return;
    try {
      this.session.receive(decode(kind, payload), now());
    } catch (error) {
      if (!(error instanceof ProtocolError)) throw error;
      this.view.warn(`Ignored a message from the coordinator: ${error.message}.`);
    }
    this.tick();
  }

  private onWelcome({ status, session, run, text }: Welcome): void {
    if (status === Status.Running) {
      this.progress.activity = "Reading the file";
      this.order({ type: "prepare", file: this.file, session, run, settings: text });
    } else if (status === Status.Stopped) {
      this.progress.activity = "The coordinator was stopped. Waiting for it to resume";
    } else if (status === Status.Finished) {
      this.end();
    } else {
      this.end(`${status === Status.Failed ? "The job failed" : "The coordinator refused this device"}: ${text}`);
    }
  }

  private onTask({ kind, round }: Task): void {
    if (round && kind !== Kind.KeepModel) this.progress.round = round;
    this.progress.activity = kind === Kind.Train ? "Training" : "Taking part";
  }

  private onReport(report: Report): void {
    switch (report.type) {
      case "loading":
        this.progress.samples = report.samples;
        this.progress.activity = "Loading the training code";
        break;
      case "ready":
        this.progress.activity = "Joined. Waiting for a task";
        this.session.ready(report.session, now());
        break;
      case "done":
        this.progress.activity = "Taking part";
        if (report.reply.steps) this.progress.loss = report.reply.loss;
        if (report.modelFile) this.view.offerModel(report.modelFile);
        this.session.finish(report.reply.task, reply.write(report.reply));
        break;
      case "warning":
        this.view.warn(report.message);
        break;
      case "failure":
        this.end(report.message);
    }
    this.tick();
  }

  private order(order: Order): void {
    this.worker.postMessage(order);
  }

  private end(problem?: string): void {
    if (this.over) return;
    this.leave();
    this.view.show({ ...this.progress, bytesSent: this.link.bytesSent });
    this.view.ended(problem);
  }
}

function now(): number {
  return performance.now() / 1000;
}
