/** The phone's models: the one that it was handed, the one before, and trying the newest on live motion. */

import { unrecordable } from "../motion/channels.ts";
import { newestSample } from "../motion/recordings.ts";
import { motionObstacle } from "../motion/sensor.ts";
import type { Helper } from "../orders.ts";
import type { Storage } from "../storage.ts";
import type { KeptModel, ModelCard } from "../training/predictor.ts";
import { element, offer, write } from "./dom.ts";
import { listenOnTap, type Spell } from "./listener.ts";
import type { Heard } from "./news.ts";

const KEPT_SECONDS = 6; // of readings beyond a sample's, for the plot

export class Models {
  private current?: { run: bigint; session: number }; // the coordinator that was last heard
  private run?: bigint; // the newest that a coordinator or the news has named, even before a reload
  private learning?: ModelCard;
  private loaded?: KeptModel; // in the worker
  private asking = false;

  constructor(
    private kept: KeptModel | undefined,
    private previous: KeptModel | undefined,
    private readonly storage: Storage,
    private readonly helper: Helper,
    private readonly heard: Heard,
  ) {
    listenOnTap("try", () => this.begin());
    helper.listen((report) => {
      if (report.type === "learning") this.learning = report.card;
      if (report.type === "learning") this.show();
      if (report.type === "prediction") this.answer(...report.words);
      if (report.type === "failure") this.loaded = undefined;
      if (report.type === "prediction" || report.type === "failure") this.asking = false;
    });
    this.offerFiles();
  }

  /** Whether the coordinator that was last heard has handed over its final model. */
  get hasFinal(): boolean {
    return this.kept?.final === true && this.kept.session === this.current?.session;
  }

  /** Whether it has the model that the run in the news ended with, from whichever coordinator. */
  get hasLast(): boolean {
    const [{ kept }, { news }] = [this, this.heard];
    return this.hasFinal || (kept?.final === true && kept.run === this.run && kept.round >= (news?.round ?? 0));
  }

  heardFrom(run: bigint, session: number): void {
    if (run !== this.current?.run) this.learning = undefined;
    [this.current, this.run] = [{ run, session }, run];
    this.show();
  }

  async keep(model: KeptModel): Promise<void> {
    const again = model.run === this.kept?.run && model.round === this.kept.round;
    if (this.kept && !again) await this.storage.set("previousModel", (this.previous = this.kept));
    await this.storage.set("model", (this.kept = { ...model, rate: this.heard.news?.rate }));
    this.offerFiles();
  }

  show(): void {
    const [card, { news, fresh }] = [this.tried, this.heard];
    if (news?.run && (fresh || !this.run)) this.run = BigInt(news.run);
    element("model").hidden = !card;
    element("trying").hidden = !card?.columns.length || !!unrecordable(card.columns).length || !!motionObstacle();
    write(
      "try-model",
      card && card !== this.kept ? `This tries the model in training, as of round ${card.round}.` : "",
    );
    write("kept", this.kept ? this.keptInWords(this.kept) : "The model can be downloaded once it is handed over.");
  }

  /** A model that this run handed over has been judged, so it goes before the weights of the round. */
  private get tried(): ModelCard | undefined {
    return this.kept && this.kept.run === this.current?.run ? this.kept : (this.learning ?? this.kept);
  }

  private keptInWords({ run, round, final, received }: KeptModel): string {
    const when = `received ${new Date(received).toLocaleString([], { dateStyle: "medium", timeStyle: "short" })}`;
    if (run !== (this.run ?? run)) return `The model on this phone is from round ${round} of an earlier run, ${when}.`;
    const { news } = this.heard;
    const last = final && !(news && news.round > round) && (this.hasFinal || !this.current);
    return last ? `The final model, after round ${round}, ${when}.` : `The model of round ${round}, ${when}.`;
  }

  private offerFiles(): void {
    const blob = (model?: KeptModel) => model && new Blob([new Uint8Array(model.file)], { type: "application/onnx" });
    offer("download", blob(this.kept));
    offer("download-previous", blob(this.previous));
    this.show();
  }

  private begin(): Spell {
    this.answer("…", "Listening");
    return {
      columns: this.tried!.columns,
      update: (readings) => {
        const card = this.tried;
        const rate = (card === this.kept && this.kept?.rate) || this.heard.news?.rate;
        if (!card || !rate || unrecordable(card.columns).length) return false;
        const length = card.shape[1] ?? 1;
        const oldest = (readings.at(-1)?.[0] ?? 0) - length / rate - KEPT_SECONDS;
        readings.splice(0, readings.findLastIndex(([time]) => time < oldest) + 1);
        const x = newestSample(readings, { columns: card.columns, rate }, length);
        if (x) this.ask(card, x);
        else this.answer("…", "Listening");
        return true;
      },
      ended() {},
    };
  }

  private ask(card: ModelCard, x: Float32Array): void {
    if (this.asking) return;
    this.asking = true;
    const by = card === this.kept ? "kept" : "round";
    if (by === "kept" && this.loaded !== this.kept)
      this.helper.order({ type: "keep", model: (this.loaded = this.kept!) });
    this.helper.order({ type: "predict", by, x });
  }

  private answer(heading: string, detail: string): void {
    write("answer", heading);
    write("answer-detail", detail);
  }
}
