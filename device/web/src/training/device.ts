/** The slow side of the device: its data, its state between rounds, and one task at a time. */

import { listed } from "../data/names.ts";
import { partsOf, unknownClassesOf, type Parts } from "../data/parts.ts";
import { readSamples } from "../data/reader.ts";
import type { Dataset, Samples, Warn } from "../data/samples.ts";
import type { Settings } from "../data/settings.ts";
import { DivergedError, messageOf, ProtocolError, TellableError } from "../errors.ts";
import { FLOOR } from "../privacy/batches.ts";
import { guarded } from "../privacy/guard.ts";
import {
  blobNamed,
  contributes,
  Kind,
  Remark,
  Role,
  Section,
  type Blobs,
  type Reply,
  type Task,
} from "../protocol/tasks.ts";
import { Cursor, names, u32 } from "../protocol/wire.ts";
import { blobOf, textSection, type Done, type Workshop } from "./assignment.ts";
import type { ModelFile } from "./predictor.ts";
import { Program } from "./program.ts";
import { screen } from "./screen.ts";
import { saveState, type Memory } from "./states.ts";
import { Work } from "./work.ts";

const TRAINING_SHARE = 0.7; // of the time left; the rest is for the upload
const SAMPLES_OF_A_CLASS = 10; // fewer may be a slip of the pen
const NEW_CLASS_BYTES = 2000;
const NOTHING = { remarks: 0, bits: 32, samples: 0, steps: 0, loss: 0, sections: [] };
const NO_SENSORS = { memoryKib: 0, temperature: NaN, power: NaN };

export class Device {
  private readonly parts = new Map<string, Parts>();
  private readonly programs = new Map<string, Program>();
  private readonly features = new Map<string, Promise<Dataset>>();

  private constructor(
    readonly samples: Samples,
    private readonly settings: Settings,
    readonly memory: Memory,
    private readonly warn: Warn,
  ) {}

  /** Read the file under the reader settings of a welcome. A `kept` detector judges what is new in it. */
  static async open(file: File, settings: Settings, memory: Memory, warn: Warn, kept?: ModelFile): Promise<Device> {
    const samples = await readSamples(file, settings, warn);
    const barred = await screen(samples, memory, kept);
    if (barred) warn(`${barred} samples raised the alarm or lie among alarms, and are not learnt.`);
    return new Device(samples, settings, memory, warn);
  }

  /** Do the task. Whatever goes wrong comes back as a reply that names it. */
  async perform(task: Task, blobs: Blobs, wanted: () => Promise<boolean>): Promise<Done & { reply: Reply }> {
    const began = performance.now();
    const seconds = () => (performance.now() - began) / 1000;
    const stop = async () => seconds() > (TRAINING_SHARE * task.seconds || Infinity) || !(await wanted());
    const state = task.after ? this.memory.states.get(task.after) : {};
    const shop = this.workshop(task, blobs, stop);
    const done = await guarded(new Work(task, blobs, state ?? {}, shop), this.memory).catch((error): Done => {
      this.warn(`This device cannot do its task: ${messageOf(error)}`);
      return failure(error);
    });
    if (done.state) saveState(this.memory.states, task, done.state);
    const reply = { ...NOTHING, ...NO_SENSORS, ...done.reply, task: task.id, seconds: seconds() };
    if (contributes(task)) reply.sections = [...reply.sections, ...this.newClasses(blobs)];
    if (!state && contributes(task)) reply.remarks |= Remark.StateLost;
    const held = reply.sections.find(({ tag }) => tag === Section.HeldBack);
    const waiting = held && u32.read(new Cursor(held.data));
    if (waiting)
      this.warn(`${waiting} of this phone's samples wait for more, since it sends no sum of under ${FLOOR}.`);
    if (task.kind === Kind.Describe && reply.sections.some(({ tag }) => tag === Section.Note))
      shop.parts().notes.forEach(({ text }) => this.warn(`${text}.`));
    return { ...done, reply };
  }

  /** The classes that this device has and the fleet lacks, the most frequent first. */
  private newClasses(blobs: Blobs): Reply["sections"] {
    const unknown = unknownClassesOf(this.samples, namesIn(blobs.get(Role.Classes))).sort(
      ([, one], [, other]) => other - one,
    );
    const found = unknown.slice(0, 100).flatMap(([name, count]) => (count >= SAMPLES_OF_A_CLASS ? [name] : []));
    const lacked = listed(unknown.map(([name]) => name));
    if (unknown.length) this.warn(`Samples of ${lacked} are left out for as long as the job has no such class.`);
    while (names.write(found).length > NEW_CLASS_BYTES) found.pop();
    return found.length ? [{ tag: Section.Classes, data: names.write(found) }] : [];
  }

  private workshop(task: Task, blobs: Blobs, stop: Workshop["stop"]): Workshop {
    /** What follows from the blobs of those roles is made once. */
    const once = <T>(made: Map<string, T>, roles: Role[], make: () => T): T => {
      const key = roles.map((role) => blobNamed(task, role)?.digest).join();
      if (!made.has(key)) made.set(key, make());
      return made.get(key)!;
    };
    const parts = () =>
      once(this.parts, [Role.Classes, Role.Columns], () => {
        const [classes, columns] = [namesIn(blobOf(blobs, Role.Classes)), namesIn(blobs.get(Role.Columns))];
        return partsOf(this.samples, classes, columns, this.settings, this.memory.trained, this.warn);
      });
    const program = () => {
      const found = once(this.programs, [Role.Program], () => new Program(blobOf(blobs, Role.Program)));
      const [own, fleet] = [String(parts().train.shape), String(found.header.shape)];
      if (own !== fleet) throw new TellableError(`its samples have the shape [${own}], the fleet's [${fleet}]`);
      return found;
    };
    const features: Workshop["features"] = (compute) => once(this.features, [Role.Program, Role.Constants], compute);
    return { samples: this.samples, batches: this.memory.batches, parts, program, features, stop };
  }
}

function namesIn(blob: Uint8Array = new Uint8Array()): string[] {
  return names.read(new Cursor(blob));
}

function failure(error: unknown): Done {
  const own = error instanceof ProtocolError ? 0 : Remark.OwnFault;
  const remarks = error instanceof DivergedError ? Remark.Diverged : own;
  const cause = error instanceof TellableError ? error.message : "it cannot use its data; its page says why";
  return { reply: { remarks, sections: [textSection(Section.Error, cause)] } };
}
