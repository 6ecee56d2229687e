/** The device's main loop: it joins the link, the protocol and the worker. */

import { ProtocolError, VersionError } from "./errors.ts";
import { Link, type Login } from "./link.ts";
import type { Helper, Report, Source } from "./orders.ts";
import type { Contact, Phase } from "./page/status.ts";
import { Capability, decode, encode, Status, type Welcome } from "./protocol/messages.ts";
import { Session, type Host } from "./protocol/session.ts";
import { contributes, reply, type Task } from "./protocol/tasks.ts";
import { CHUNK } from "./protocol/transfer.ts";
import type { KeptModel } from "./training/predictor.ts";

const TICK = 100; // milliseconds
const SUSPENDED = 5; // seconds without a tick
const GONE = 5; // seconds for which the link is down
const CAPABILITIES = Object.values(Capability).filter((id) => typeof id === "number");

export interface Progress {
  bytesSent: number;
  samples?: number;
  labels?: number;
  round?: number;
  loss?: number;
  concluded?: boolean; // it has the final model, so only the word that the job is finished is still to come
}

export interface View {
  show(contact: Contact): void;
  warn(message: string): void;
  heardFrom(run: bigint, session: number): void;
  keep(model: KeptModel): Promise<void>;
  hasFinalModel(): boolean;
  /** Whether it has the model that the run ended with, even if that came before this device joined again. */
  hasLastModel(): boolean;
  /** The device has left: because of a problem, or else because the job is finished. */
  ended(problem?: string): void;
}

export class Agent {
  private readonly timer = setInterval(() => this.tick(), TICK);
  private readonly session: Session;
  private readonly link: Link;
  private readonly stopListening: () => void;
  private phase: Phase = "seeking";
  private welcome?: Welcome;
  private downSince = now();
  private tickedAt = Date.now(); // which, unlike `now`, runs on while a phone sleeps
  private slept = false;
  private over = false;

  /** It keeps `progress` up to date. */
  constructor(
    private readonly login: Login,
    private source: Source,
    private readonly progress: Progress,
    private readonly helper: Helper,
    private readonly view: View,
  ) {
    const host: Host = {
      send: (message) => (progress.bytesSent += this.link.publish(message.kind, encode(message))),
      welcomed: (welcome) => this.onWelcome(welcome),
      perform: (task, blobs) => {
        this.onTask(task);
        helper.order({ type: "perform", task, blobs });
      },
      cancel: () => {
        this.phase = "idle";
        helper.order({ type: "cancel" });
      },
      ousted: () => this.end(`Another device or tab is in the job as "${login.device}". Choose another name.`),
    };
    const [boot] = crypto.getRandomValues(new Uint32Array(1));
    const fixed = { maxChunk: CHUNK, memory: 0n, program: "00".repeat(16), model: "", extras: [] };
    this.session = new Session({ ...fixed, capabilities: CAPABILITIES, boot }, host, now());
    this.link = new Link(login, {
      connected: () => this.session.connected(now()),
      received: (kind, payload) => this.onMessage(kind, payload),
      failed: (problem) => this.end(problem),
    });
    this.stopListening = helper.listen((report) => void this.onReport(report));
  }

  /** Train on that from the next task on. */
  renew(source: Source): void {
    this.source = source;
    if (this.welcome?.status === Status.Running) this.helper.order({ type: "renew", source });
  }

  leave(reason = "its user left"): void {
    this.over = true;
    clearInterval(this.timer);
    this.stopListening();
    this.session.leave(reason);
    this.link.close();
  }

  private tick(): void {
    if (this.over) return;
    this.noticeSuspension();
    const { online, flapping } = this.link;
    if (online) this.downSince = now();
    const unheard = now() - this.downSince > GONE || now() - this.session.lastHeard > 4 * this.session.heartbeat;
    if (this.progress.concluded && unheard && this.phase !== "stopped") return this.end();
    this.session.tick(now());
    this.view.show({
      phase: this.phase,
      device: this.login.device,
      broker: this.login.broker,
      networked: navigator.onLine,
      downFor: online ? undefined : now() - this.downSince,
      flapping,
      slept: this.slept,
      labels: this.progress.labels,
      hasModel: this.view.hasLastModel(),
      silentFor: now() - this.session.lastHeard,
      heartbeat: this.session.heartbeat,
    });
  }

  /** The silence was the page's own, and its socket may have died without saying so. */
  private noticeSuspension(): void {
    const seconds = (Date.now() - this.tickedAt) / 1000;
    this.tickedAt = Date.now();
    if (seconds < SUSPENDED) return;
    this.view.warn(`This page was suspended for ${Math.round(seconds)} s, and may have missed rounds.`);
    this.downSince = this.session.lastHeard = now();
    this.slept = true;
    this.link.reconnect();
  }

  private onMessage(kind: string, payload: Uint8Array): void {
    if (this.over) return;
    try {
      this.session.receive(decode(kind, payload), now());
    } catch (error) {
      if (!(error instanceof ProtocolError)) throw error;
      if (error instanceof VersionError && !this.welcome)
        return this.end(`Cannot join the coordinator: ${error.message}. Load the page that it serves.`);
      this.view.warn(`Ignored a message from the coordinator: ${error.message}.`);
    }
    this.tick();
  }

  private onWelcome(welcome: Welcome): void {
    const { status, session, run, text } = welcome;
    if (this.welcome && run !== this.welcome.run) this.progress.round = this.progress.loss = undefined;
    [this.welcome, this.slept] = [welcome, false];
    this.view.heardFrom(run, session);
    if (status === Status.Running) {
      const { job, device } = this.login;
      this.phase = "reading";
      this.helper.order({ type: "prepare", job, device, source: this.source, session, run, settings: text });
    } else if (status === Status.Stopped) {
      this.phase = "stopped";
    } else if (status === Status.Finished) {
      if (this.view.hasFinalModel()) this.end();
      else this.phase = "missed";
    } else {
      this.end(
        status === Status.Failed
          ? "The job failed. The coordinator's log says why."
          : `The coordinator refused this device: ${text}`,
      );
    }
  }

  private onTask(task: Task): void {
    if (task.round) this.progress.round = task.round;
    this.progress.concluded = false;
    this.phase = contributes(task) ? "training" : "busy";
  }

  private async onReport(report: Report): Promise<void> {
    switch (report.type) {
      case "loading":
      case "read":
        [this.progress.samples, this.progress.labels] = [report.samples, report.labels];
        if (report.type === "loading") this.advance(["reading"], "loading");
        break;
      case "ready":
        this.advance(["loading"], "idle");
        this.session.ready(report.session, now());
        break;
      case "done":
        if (!this.session.holds(report.reply.task)) return;
        this.advance(["training", "busy"], "idle");
        if (report.reply.steps) this.progress.loss = report.reply.loss;
        if (report.model) {
          const { run, session } = this.welcome!;
          await this.view.keep({ ...report.model, run, session, received: Date.now() });
          this.progress.concluded = report.model.final;
        }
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

  /** The worker's news may be older than the coordinator's. */
  private advance(from: Phase[], to: Phase): void {
    if (from.includes(this.phase)) this.phase = to;
  }

  private end(problem?: string): void {
    if (this.over) return;
    this.leave(problem ? "its page shows a problem" : ""); // whose words may quote the data
    this.view.ended(problem);
  }
}

function now(): number {
  return performance.now() / 1000;
}
