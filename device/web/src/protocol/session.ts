/** The device's side of the protocol, free of I/O: messages and the time in seconds go in, messages come out. */

import { BlobStore } from "./blobstore.ts";
import { Presence, Status, type Hello, type Message, type Offer, type Welcome } from "./messages.ts";
import type { Blobs, Task } from "./tasks.ts";
import { answer, backoff, Download, Pace } from "./transfer.ts";
import { digestOf } from "./wire.ts";

const REASON = 1; // the tag of a hello's extra
const LOYALTY = 2.5; // heartbeats for which a silent coordinator keeps its devices from another run's

export interface Host {
  send(message: Message): void;
  /** A welcome that changes something. */
  welcomed(welcome: Welcome): void;
  /** A task whose blobs have all arrived. */
  perform(task: Task, blobs: Blobs): void;
  /** The task last given to `perform` is no longer wanted. */
  cancel(): void;
  /** Another device has this one's name. */
  ousted(): void;
}

interface InHand {
  task: Task;
  receivedAt: number;
  started: boolean;
  reply?: { offer: Offer; data: Uint8Array; offers: number; dueAt: number };
}

export class Session {
  private welcome?: Welcome;
  private isReady = false;
  private helloDueAt = 0;
  private unanswered = 0;
  private inHand?: InHand;
  private newestTask = 0n;
  private download?: Download;
  private store = new BlobStore();
  private readonly pace = new Pace();

  constructor(
    private readonly hello: Omit<Hello, "presence" | "session" | "task">,
    private readonly host: Host,
    public lastHeard: number,
  ) {}

  get heartbeat(): number {
    return this.welcome?.heartbeat ?? 2;
  }

  connected(now: number): void {
    this.unanswered = 0;
    this.sayHello(now, Presence.Reconnected);
    this.download?.hurry();
    if (this.inHand?.reply) this.inHand.reply.dueAt = now;
  }

  /** The data is loaded, with the settings of that session. */
  ready(session: number, now: number): void {
    if (this.welcome?.session !== session) return;
    this.isReady = true;
    this.sayHello(now);
  }

  holds(task: bigint): boolean {
    return this.inHand?.task.id === task;
  }

  /** Say goodbye, so that no round waits for this device. The coordinator's status shows the reason. */
  leave(reason: string): void {
    this.dropTask();
    const state = { presence: Presence.Leaving, session: this.welcome?.session ?? 0, task: 0n };
    this.host.send({ kind: "hello", body: { ...this.hello, ...state, extras: [{ tag: REASON, text: reason }] } });
  }

  finish(task: bigint, data: Uint8Array): void {
    if (this.inHand?.task.id !== task) return;
    this.inHand.reply = { offer: { task, length: data.length, digest: digestOf(data) }, data, offers: 0, dueAt: 0 };
  }

  receive({ kind, body }: Message, now: number): void {
    const reply = this.inHand?.reply;
    if (kind === "welcome") {
      this.onWelcome(body, now);
    } else if (kind === "task" && this.isReady && Number(body.id >> 32n) === this.welcome?.session) {
      this.lastHeard = now;
      this.onTask(body, now);
    } else if (kind === "chunk" && body.digest === this.download?.name.digest) {
      this.lastHeard = now;
      this.download.take(body, now);
    } else if (kind === "pull" && body.digest === reply?.offer.digest) {
      this.lastHeard = now;
      for (const chunk of answer(body, reply.data)) this.host.send({ kind: "chunk", body: chunk });
      reply.dueAt = now + backoff(5, 0);
    } else if (kind === "ack" && body.task === this.inHand?.task.id) {
      this.dropTask();
    } else if (kind === "claim") {
      if (body.boot === this.hello.boot && !body.settled) this.sayHello(now);
      if (body.boot !== this.hello.boot && body.settled) this.host.ousted();
    }
  }

  tick(now: number): void {
    if (now >= this.helloDueAt) this.sayHello(now);
    const reply = this.inHand?.reply;
    if (this.inHand && !this.inHand.started) {
      this.fetch(this.inHand, now);
    } else if (reply && now >= reply.dueAt) {
      this.host.send({ kind: "offer", body: reply.offer });
      reply.dueAt = now + backoff(1, reply.offers++);
    }
  }

  private sayHello(now: number, presence = 0): void {
    presence |= this.isReady ? Presence.Ready : 0;
    const state = { presence, session: this.welcome?.session ?? 0, task: this.inHand?.task.id ?? 0n };
    this.host.send({ kind: "hello", body: { ...this.hello, ...state } });
    this.helloDueAt = now + Math.min(backoff(1, this.unanswered++ >> 1), jittered(this.heartbeat));
  }

  private onWelcome(welcome: Welcome, now: number): void {
    const known = this.welcome;
    // Without the reader settings, a new session's welcome answers a hello from before a reload.
    if (welcome.status === Status.Running && welcome.session !== known?.session && !welcome.text) return;
    const anotherRun = known !== undefined && known.run !== welcome.run;
    if (anotherRun && known.status === Status.Running && now - this.lastHeard < LOYALTY * known.heartbeat) return;
    [this.lastHeard, this.unanswered, this.helloDueAt] = [now, 0, now + jittered(welcome.heartbeat)];
    if (welcome.status !== Status.Running && welcome.status !== Status.Refused) this.acknowledge(0n);
    if (welcome.session === known?.session && welcome.status === known.status) return;
    if (anotherRun) this.store = new BlobStore();
    this.dropTask();
    [this.welcome, this.newestTask, this.isReady] = [welcome, 0n, false];
    this.host.welcomed(welcome);
  }

  private onTask(task: Task, now: number): void {
    if (task.id > this.newestTask) {
      this.dropTask();
      this.store.begin(task);
      [this.inHand, this.newestTask] = [{ task, receivedAt: now, started: false }, task.id];
      this.download?.hurry();
    } else if (this.inHand?.started && task.id === this.inHand.task.id) {
      this.acknowledge(task.id);
    }
  }

  private fetch(inHand: InHand, now: number): void {
    const { task } = inHand;
    // A download outlives its task, so that a program too large for one round on a slow link still arrives.
    const download = task.blobs.some(({ digest }) => digest === this.download?.name.digest) ? this.download : undefined;
    if (download?.complete) this.store.put(task, download.name, download.data);
    this.download = download?.complete ? undefined : download;
    const name = this.store.missing(task);
    if (name) {
      this.download ??= new Download(name, this.pace);
      const pull = !this.download.complete && this.download.pull(now);
      if (pull) this.host.send({ kind: "pull", body: pull });
      return;
    }
    inHand.started = true;
    this.acknowledge(task.id);
    const seconds = task.seconds && Math.max(task.seconds - (now - inHand.receivedAt), 1e-3);
    this.host.perform({ ...task, seconds }, this.store.load(task));
  }

  private dropTask(): void {
    if (this.inHand?.started && !this.inHand.reply) this.host.cancel();
    this.inHand = undefined;
  }

  private acknowledge(task: bigint): void {
    this.host.send({ kind: "ack", body: { task } });
  }
}

function jittered(seconds: number): number {
  return seconds * (0.9 + Math.random() / 5);
}
