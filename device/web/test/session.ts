/** The protocol against a coordinator that is played by hand. */

import { concatBytes } from "@noble/hashes/utils.js";
import assert from "node:assert/strict";
import { test } from "node:test";
import { pack } from "../src/protocol/codecs.ts";
import { Status, type Message, type Welcome } from "../src/protocol/messages.ts";
import { Session } from "../src/protocol/session.ts";
import { Role, type Blobs, type Task } from "../src/protocol/tasks.ts";
import { answer } from "../src/protocol/transfer.ts";
import { bytesOf, digestOf } from "../src/protocol/wire.ts";
import { shuffled } from "../src/random.ts";

const WELCOME = { status: Status.Running, session: 7, run: 1n, heartbeat: 5, text: "{}" };
const HELLO = { capabilities: [], extras: [], boot: 1, maxChunk: 3900, memory: 0n, program: "", model: "" };

class Coordinator {
  now = 0;
  sent: Message[] = [];
  welcomes: Welcome[] = [];
  performed: Blobs[] = [];
  cancels = 0;
  oustings = 0;
  pulled = new Set<Role>();
  readonly session: Session;

  constructor() {
    const host = {
      send: (message: Message) => this.sent.push(message),
      welcomed: (welcome: Welcome) => this.welcomes.push(welcome),
      perform: (_: Task, blobs: Blobs) => this.performed.push(blobs),
      cancel: () => this.cancels++,
      ousted: () => this.oustings++,
    };
    this.session = new Session(HELLO, host, 0);
    this.session.receive({ kind: "welcome", body: WELCOME }, 0);
    this.session.ready(WELCOME.session, 0);
  }

  /** Give a task, and answer pulls for a minute over a link that does `link` to each burst. */
  give(round: number, blobs: [Role, Uint8Array][], link = (chunks: Message[]) => chunks, session = WELCOME.session) {
    const names = blobs.map(([role, data]) => ({ role, length: data.length, digest: digestOf(data) }));
    const task = { id: (BigInt(session) << 32n) + BigInt(round), round, seconds: 0, blobs: names } as Task;
    this.pulled.clear();
    this.session.receive({ kind: "task", body: task }, this.now);
    for (const end = this.now + 60; this.now < end; this.now += 0.1) {
      this.session.tick(this.now);
      for (const { kind, body } of this.sent.splice(0)) {
        if (kind !== "pull") continue;
        const [role, data] = blobs[names.findIndex(({ digest }) => digest === body.digest)];
        this.pulled.add(role);
        const chunks = [...answer(body, data)].map((chunk): Message => ({ kind: "chunk", body: chunk }));
        for (const message of link(chunks)) this.session.receive(message, this.now);
      }
    }
    return task;
  }
}

const blob = (size: number) => Uint8Array.from(shuffled(size, 1, 0));
const floats = (...values: number[]) => bytesOf(Float32Array.from(values));

test("a blob arrives whole over a link that loses, repeats, reverses and once damages chunks", () => {
  const [coordinator, model] = [new Coordinator(), blob(60_001)];
  let count = 0;
  const copies = (chunk: Message): Message[] => {
    if (++count === 2) return [{ ...chunk, body: { ...chunk.body, data: new Uint8Array(3900) } } as Message];
    return count % 4 ? [chunk, chunk] : [];
  };
  coordinator.give(1, [[Role.Model, model]], (chunks) => chunks.flatMap(copies).reverse());
  assert.deepEqual(coordinator.performed, [new Map([[Role.Model, model]])]);
});

test("a program travels once, and a model as a difference unless that does not give it", () => {
  const coordinator = new Coordinator();
  const difference = concatBytes(bytesOf(Uint32Array.of(8, 2)), pack(Float32Array.of(127, -3), 8), floats(9));
  const round = (number: number, base: Uint8Array, model: Uint8Array) => {
    const blobs: [Role, Uint8Array][] = [
      [Role.Program, blob(5000)],
      [Role.Model, model],
      [Role.ModelBase, base],
      [Role.ModelDifference, difference],
    ];
    coordinator.give(number, blobs);
    assert.deepEqual(coordinator.performed.at(-1)?.get(Role.Model), model);
    return [...coordinator.pulled];
  };
  assert.deepEqual(round(1, floats(0, 0, 0), floats(1, 2, 3)), [Role.Program, Role.Model]);
  assert.deepEqual(round(2, floats(1, 2, 3), floats(128, -1, 9)), [Role.ModelDifference]);
  assert.deepEqual(round(3, floats(128, -1, 9), floats(5, 5, 5)), [Role.Model]);
});

test("a task that is repeated, older or of another session is not done, and a newer one cancels the work", () => {
  const coordinator = new Coordinator();
  for (const round of [2, 2, 1]) coordinator.give(round, []);
  coordinator.give(3, [], undefined, WELCOME.session + 1);
  assert.deepEqual([coordinator.performed.length, coordinator.cancels], [1, 0]);
  coordinator.give(4, []);
  assert.deepEqual([coordinator.performed.length, coordinator.cancels], [2, 1]);
});

test("a reply is offered again until it is acknowledged", () => {
  const coordinator = new Coordinator();
  const { id } = coordinator.give(1, []);
  const offersAt = (now: number) => {
    coordinator.session.tick(now);
    return coordinator.sent.splice(0).filter(({ kind }) => kind === "offer").length;
  };
  coordinator.session.finish(id, blob(10));
  assert.deepEqual([100, 100.5, 102].map(offersAt), [1, 0, 1]);
  coordinator.session.receive({ kind: "ack", body: { task: id } }, 103);
  assert.equal(offersAt(200), 0);
});

test("another run is followed only once the known one has fallen silent", () => {
  const { session, welcomes } = new Coordinator();
  const runsAfter = (now: number) => {
    session.receive({ kind: "welcome", body: { ...WELCOME, session: 8, run: 2n } }, now);
    return welcomes.map(({ run }) => run);
  };
  assert.deepEqual([12, 13].map(runsAfter), [[1n], [1n, 2n]]);
});

test("a claim is answered by the boot that it names, and sends any other away once it is settled", () => {
  const coordinator = new Coordinator();
  const claim = (boot: number, settled: number) => {
    coordinator.sent = [];
    coordinator.session.receive({ kind: "claim", body: { boot, settled } }, 1);
    return [coordinator.sent.length, coordinator.oustings];
  };
  assert.deepEqual([claim(1, 0), claim(1, 1), claim(2, 0), claim(2, 1)].flat(), [1, 0, 0, 0, 0, 0, 0, 1]);
});

test("a new session's welcome counts only with its reader settings", () => {
  const coordinator = new Coordinator();
  coordinator.session.receive({ kind: "welcome", body: { ...WELCOME, session: 8, text: "" } }, 1);
  assert.equal(coordinator.welcomes.length, 1);
  coordinator.session.receive({ kind: "welcome", body: { ...WELCOME, session: 8 } }, 1);
  assert.equal(coordinator.welcomes.length, 2);
});
