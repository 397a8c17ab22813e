/** Execute the display list of one trial, and return its raw inputs and frame times. */

import { callAfterRendering, Interruption } from "./display.js";
import { ResponseTracker } from "./response.js";
import { FrameSequencer } from "./timing.js";

export class TrialRunner {
  /** When the blank after the latest trial or text ends, on the page's clock. */
  blankEndMs = 0;
  #stage;
  #monitor;
  #setup;
  /** @type {RawInput[]} The inputs since the previous trial or page, until a trial starts. */
  #earlyEvents = [];
  /** @type {ResponseTracker | null} */
  #tracker = null;

  /**
   * @param {import("./stage.js").Stage} stage
   * @param {import("./display.js").DisplayMonitor} monitor
   * @param {Setup} setup
   */
  constructor(stage, monitor, setup) {
    this.#stage = stage;
    this.#monitor = monitor;
    this.#setup = setup;
  }

  /**
   * Take a key press or a click.
   * @param {string} source
   * @param {number} timeMs
   */
  addInput = (source, timeMs) => {
    const event = { source, time_ms: timeMs };
    const tracker = this.#tracker;
    if (!tracker) {
      this.#earlyEvents.push(event);
      return;
    }
    const hadResponse = tracker.responseMs !== null;
    tracker.addEvent(event);
    if (!hadResponse && tracker.responseMs !== null) this.#stage.setControls(null);
  };

  /**
   * Clear the screen after a page, a prompt or feedback.
   * @param {number} durationMs The least time until the next trial.
   */
  beginBlank(durationMs) {
    this.#stage.show();
    this.blankEndMs = Math.max(this.blankEndMs, performance.now() + durationMs);
  }

  /**
   * Show `text` for `durationMs`.
   * @param {string} text
   * @param {number} durationMs
   */
  async showFeedback(text, durationMs) {
    const onsetMs = await this.#monitor.waitForFrame();
    this.#stage.setPrompt(text);
    await this.#waitUntil((timeMs) => this.#isDue(timeMs, onsetMs + durationMs));
    this.#stage.setPrompt("");
  }

  /** Wait until the next animation frame is the first of a trial. */
  async finishBlank() {
    await this.#waitUntil((timeMs) => this.#isDue(timeMs + this.#setup.frame_ms, this.blankEndMs));
  }

  /**
   * Present a prepared trial until its response is complete, or throw an `Interruption`.
   * @param {TrialStep} trial
   * @returns {Promise<TrialMeasurement>}
   */
  async presentTrial(trial) {
    const tracker = new ResponseTracker(trial.rules, this.#setup.input_names);
    for (const event of this.#earlyEvents.splice(0)) tracker.addEvent(event);
    this.#tracker = tracker;
    try {
      const segments = await this.#presentSegments(trial, tracker);
      await this.#collectResponse(trial, tracker).catch((error) => {
        // With all segments shown and the response given, the trial is finished.
        const isAnswered = tracker.responseMs !== null && tracker.isComplete(Infinity);
        if (!(error instanceof Interruption && isAnswered)) throw error;
      });
      return { rt_onset_ms: tracker.rtOnsetMs, events: tracker.events, segments };
    } finally {
      this.#tracker = null;
      this.#stage.show();
    }
  }

  /**
   * @param {TrialStep} trial
   * @param {ResponseTracker} tracker
   */
  async #presentSegments(trial, tracker) {
    const sequencer = new FrameSequencer(trial, this.#setup.frame_ms);
    let timeMs = await this.#monitor.waitForFrame();
    this.#stage.setControls(trial.response_controls, this.addInput);
    let frame = sequencer.advanceFrame(timeMs, false);
    while (frame) {
      this.#stage.drawSegment(frame.index, frame.contrast);
      const isRtOnset = frame.index === trial.rt_start_index && tracker.rtOnsetMs === Infinity;
      if (isRtOnset) callAfterRendering(() => this.#setRtOnset(tracker));
      timeMs = await this.#monitor.waitForFrame();
      if (isRtOnset) this.#setRtOnset(tracker); // in case this frame has preceded that callback
      frame = sequencer.advanceFrame(timeMs, tracker.responseMs !== null);
    }
    this.#stage.clearCanvas();
    this.blankEndMs = timeMs + trial.blank_ms;
    return sequencer.log;
  }

  /**
   * Set the RT onset of the running trial to the current time, unless it is set already.
   * @param {ResponseTracker} tracker
   */
  #setRtOnset(tracker) {
    if (tracker !== this.#tracker || tracker.rtOnsetMs !== Infinity) return;
    tracker.rtOnsetMs = performance.now();
    // An earlier input within the same timer step has the onset's time, so the server counts it.
    for (const event of tracker.events.splice(0)) this.addInput(event.source, event.time_ms);
  }

  /**
   * Wait through the final blank, and then prompt for whatever the response lacks.
   * @param {TrialStep} trial
   * @param {ResponseTracker} tracker
   */
  async #collectResponse(trial, tracker) {
    const stage = this.#stage;
    const isComplete = (/** @type {number} */ timeMs) => tracker.isComplete(timeMs);
    const areControlsDue = () => Boolean(trial.confidence_controls) && tracker.responseMs !== null;
    const blankEndMs = this.blankEndMs;
    const timeMs = await this.#waitUntil((time) => isComplete(time) || areControlsDue() || this.#isDue(time, blankEndMs));
    if (isComplete(timeMs)) return;
    if (tracker.responseMs === null) {
      stage.setPrompt(trial.response_prompt);
      await this.#waitUntil((time) => tracker.responseMs !== null || isComplete(time));
      stage.setPrompt("");
    }
    const responseMs = tracker.responseMs;
    if (responseMs !== null && trial.rules.confidence_inputs.length) {
      if (trial.confidence_controls) await this.#waitUntil((time) => time >= responseMs + trial.rules.double_click_ms);
      stage.setControls(trial.confidence_controls, this.addInput);
      stage.setPrompt(trial.confidence_prompt);
      await this.#waitUntil(() => tracker.hasConfidence);
      stage.show();
    }
    await this.#waitUntil(isComplete);
    this.blankEndMs = performance.now() + trial.blank_after_text_ms;
  }

  /**
   * Return the time of the first animation frame for which `isDone` is true.
   * @param {(timeMs: number) => boolean} isDone
   */
  async #waitUntil(isDone) {
    let timeMs;
    do timeMs = await this.#monitor.waitForFrame();
    while (!isDone(timeMs));
    return timeMs;
  }

  /**
   * Return whether the frame at `timeMs` is the nearest to `endMs`, or later.
   * @param {number} timeMs
   * @param {number} endMs
   */
  #isDue(timeMs, endMs) {
    return timeMs + this.#setup.frame_ms / 2 >= endMs;
  }
}
