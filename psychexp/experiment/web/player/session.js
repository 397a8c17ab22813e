/** Run the steps of an open session, so that every finished trial reaches the server. */

import { Refusal } from "./api.js";
import { Interruption } from "./display.js";
import { createText, getElement, sleep } from "./dom.js";
import { getKeyCode, isShortcut } from "./keys.js";
import { askQuestion, showProgress, waitForButton } from "./pages.js";
import { Stage } from "./stage.js";
import { TrialRunner } from "./trial.js";

export const LOST_CONNECTION = "lost connection";
const MAX_ANSWER_DELAY_MS = 10_000; // beyond which the participant may have looked away
const START_RECORD_LEAD_MS = 250; // time to store that a trial starts, before its blank ends

/**
 * @typedef {object} Context
 * @property {Study} study
 * @property {import("./api.js").Api} api
 * @property {import("./storage.js").ParticipantStorage} storage
 */

/**
 * Send the last trial or answer again, in case its page was closed before the server stored it.
 * @param {Context} context
 */
export async function resendLastReply({ api, storage }) {
  const { lastMessage } = await storage.readValues();
  if (!lastMessage) return;
  await api.send("step", lastMessage).catch((error) => {
    if (!(error instanceof Refusal)) throw error; // a refusal means that the session has moved on
  });
}

export class SessionRunner {
  #context;
  #pageId;
  #setup;
  #monitor;
  #stage;
  #trials;
  #sessionStartMs;
  #blankAfterTextMs = 0;

  /**
   * @param {Context} context
   * @param {string} pageId
   * @param {Setup} setup
   * @param {import("./display.js").DisplayMonitor} monitor
   * @param {AbortSignal} signal Stops the listening for keys.
   */
  constructor(context, pageId, setup, monitor, signal) {
    this.#context = context;
    this.#pageId = pageId;
    this.#setup = setup;
    this.#monitor = monitor;
    this.#stage = new Stage(setup);
    this.#trials = new TrialRunner(this.#stage, monitor, setup);
    this.#sessionStartMs = performance.now() - setup.elapsed_ms;
    addEventListener("keydown", this.#handleKey, { signal, capture: true });
    getElement("stage").addEventListener("contextmenu", (event) => event.preventDefault(), { signal });
  }

  /**
   * Run the remaining steps and return the last answer, or throw an `Interruption` or a `Refusal`.
   * @returns {Promise<{ text: string, completion: Completion }>}
   */
  async runSteps() {
    const { api, study } = this.#context;
    await this.#preloadBitmaps();
    /** @type {StepAnswer} */
    let answer = await api.send("step", { page_id: this.#pageId, reply: null });
    let answerText = "";
    for (;;) {
      const { step, screen, completion } = answer;
      let reply;
      if (step.kind === "end") return { text: step.text, completion: /** @type {Completion} */ (completion) };
      if (step.kind === "trial") {
        reply = await this.#runTrial(step, screen);
      } else if (step.kind === "question") {
        answerText = await askQuestion(step, study.texts.proceed, step.error ? answerText : "");
        reply = { kind: "answer", name: step.name, text: answerText };
      } else {
        await this.#showText(step);
        reply = { kind: "debriefing" };
      }
      answer = await this.#sendReply(reply);
    }
  }

  /**
   * Store `reply` in the browser and then on the server, show any feedback, and return the answer.
   * @param {object} reply
   * @returns {Promise<StepAnswer>}
   */
  async #sendReply(reply) {
    const { api } = this.#context;
    const message = { page_id: this.#pageId, reply };
    await this.#storeValues({ lastMessage: message });
    const sendTimeMs = performance.now();
    /** @type {StepAnswer} */
    const answer = await api.send("step", message);
    const delayMs = performance.now() - sendTimeMs;
    await this.#showFeedback(answer);
    if (answer.step.kind === "trial" && !answer.screen) {
      if (delayMs > MAX_ANSWER_DELAY_MS) throw new Interruption(LOST_CONNECTION);
      if (api.wasNoticeShown) this.#trials.beginBlank(answer.step.blank_after_text_ms);
    }
    return answer;
  }

  /**
   * Store `changes` unless another tab has taken the session over, and return whether none has.
   * @param {import("./storage.js").Values} changes
   */
  async #storeValues(changes) {
    const values = await this.#context.storage.updateValues(({ pageId }) => (pageId === this.#pageId ? changes : {}));
    return values.pageId === this.#pageId;
  }

  /** @param {KeyboardEvent} event */
  #handleKey = (event) => {
    if (getElement("stage").hidden || isShortcut(event)) return;
    const code = getKeyCode(event);
    // Other function keys keep their meaning, so that F5 still reloads.
    if (code in this.#setup.input_names || !/^F\d/.test(code)) event.preventDefault();
    if (!event.repeat) this.#trials.addInput(code, event.timeStamp);
  };

  async #preloadBitmaps() {
    const { api, study } = this.#context;
    const bar = showProgress(study.texts.loading, this.#setup.batch_count || 1);
    for (let index = 0; index < this.#setup.batch_count; index++) {
      const { bitmaps } = await api.send("preload", { page_id: this.#pageId, batch_index: index });
      await this.#stage.preloadBitmaps(bitmaps);
      bar.value = index + 1;
    }
  }

  /** @param {TextPage} page */
  async #showText({ text, proceed_key: key }) {
    await waitForButton([createText(text)], [this.#context.study.texts.proceed], key);
  }

  /**
   * Present a trial, and return its reply.
   * @param {TrialStep} trial
   * @param {TextPage | null} screen
   */
  async #runTrial(trial, screen) {
    this.#blankAfterTextMs = trial.blank_after_text_ms;
    await this.#stage.prepareTrial(trial);
    if (screen) await this.#showText(screen);
    if (getElement("stage").hidden) {
      this.#monitor.clearReason();
      this.#trials.beginBlank(trial.blank_after_text_ms);
    }
    const spareMs = this.#trials.blankEndMs - START_RECORD_LEAD_MS - performance.now();
    if (spareMs > 0) await sleep(spareMs);
    await this.#monitor.waitForFrame(); // an interruption before this point repeats no trial
    const lastStartedTrial = [this.#setup.session_number, trial.trial_number];
    if (!(await this.#storeValues({ lastStartedTrial }))) throw new Refusal("other_tab", "");
    await this.#trials.finishBlank();
    const measurement = await this.#trials.presentTrial(trial);
    return { kind: "trial", trial_number: trial.trial_number, session_start_ms: this.#sessionStartMs, ...measurement };
  }

  /** @param {StepAnswer} answer */
  async #showFeedback({ feedback, step }) {
    if (!feedback) return;
    await this.#trials.showFeedback(feedback.text, feedback.duration_ms).catch((error) => {
      if (step.kind !== "end") throw error; // a completed session cannot be interrupted
    });
    this.#trials.beginBlank(this.#blankAfterTextMs);
  }
}
