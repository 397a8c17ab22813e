/** Measure the display, and notice when the participant can no longer see it as it was. */

import { sleep } from "./dom.js";
import { estimateFramePeriod } from "./timing.js";

const MEASURED_FRAME_COUNT = 60;
const TIMER_SAMPLE_COUNT = 5;
const RESIZE_SETTLING_MS = 300;
const TAB_SWITCH_TIMEOUT_MS = 500;

/** A trial or the wait before it was stopped. The message is the reason that the server stores. */
export class Interruption extends Error {}

/** Return the window's width and height in device pixels. */
export function measureWindow() {
  return [innerWidth, innerHeight].map((length) => Math.round(length * devicePixelRatio));
}

/** Enter full screen where the browser allows it, and wait until the window keeps its size. */
export async function enterFullScreen() {
  if (document.fullscreenEnabled && !document.fullscreenElement) {
    await document.documentElement.requestFullscreen({ navigationUI: "hide" }).catch(() => {});
  }
  let size;
  do {
    size = measureWindow().join();
    await sleep(RESIZE_SETTLING_MS);
  } while (size !== measureWindow().join());
}

/**
 * From an animation frame, call `callback` once that frame is painted and sent to the compositor.
 * Its pixels cannot be on the screen any earlier.
 * @param {() => void} callback
 */
export function callAfterRendering(callback) {
  const { port1, port2 } = new MessageChannel();
  port1.onmessage = () => {
    callback();
    port1.close();
  };
  port2.postMessage(null);
}

/** Return the smallest step of the clock that times the frames and the responses. */
function measureTimerStep() {
  const stepsMs = Array.from({ length: TIMER_SAMPLE_COUNT }, () => {
    const startMs = performance.now();
    let timeMs = startMs;
    while (timeMs === startMs) timeMs = performance.now();
    return timeMs - startMs;
  });
  return Math.round(1000 * Math.min(...stepsMs)) / 1000;
}

/** Return the fields of a display report that need nothing from the participant. */
export async function measureDisplay() {
  const timesMs = [];
  while (timesMs.length <= MEASURED_FRAME_COUNT) timesMs.push(await new Promise(requestAnimationFrame));
  return {
    user_agent: navigator.userAgent.slice(0, 500),
    window_px: measureWindow(),
    pixel_ratio: devicePixelRatio,
    is_full_screen: Boolean(document.fullscreenElement),
    frame_ms: estimateFramePeriod(timesMs),
    timer_step_ms: measureTimerStep(),
  };
}

/**
 * Return whether `interruption` began a switch of tabs, in which the page is hidden last.
 * @param {Interruption} interruption
 * @returns {Promise<boolean>}
 */
export async function isTabSwitch(interruption) {
  if (!["lost focus", "left full screen"].includes(interruption.message)) return false;
  const signal = AbortSignal.timeout(TAB_SWITCH_TIMEOUT_MS);
  return document.hidden || new Promise((resolve) => {
    document.addEventListener("visibilitychange", () => resolve(true), { signal });
    signal.addEventListener("abort", () => resolve(false));
  });
}

/** Gives animation frames for as long as the page is in front, at the size that was measured. */
export class DisplayMonitor {
  #wasFullScreen = Boolean(document.fullscreenElement);
  #size = [...measureWindow(), devicePixelRatio].join();
  #reason = ""; // the first since `clearReason`, even if it has passed
  /** @type {(interruption: Interruption) => void} */
  #rejectWait = () => {};

  /** @param {AbortSignal} signal Ends the monitoring. */
  constructor(signal) {
    const checkState = () => {
      this.#reason ||= this.#findReason();
      if (this.#reason) this.#rejectWait(new Interruption(this.#reason));
    };
    for (const type of ["visibilitychange", "fullscreenchange"]) document.addEventListener(type, checkState, { signal });
    addEventListener("resize", checkState, { signal });
    addEventListener("blur", () => {
      this.#reason ||= this.#findReason() || "lost focus";
      checkState();
    }, { signal });
  }

  /** Forget what happened during a page of text, unless it still holds. */
  clearReason() {
    this.#reason = this.#findReason();
  }

  /**
   * Return the time of the next animation frame, or throw an `Interruption`.
   * @returns {Promise<number>}
   */
  waitForFrame() {
    return new Promise((resolve, reject) => {
      if (this.#reason) throw new Interruption(this.#reason);
      this.#rejectWait = reject;
      requestAnimationFrame(resolve);
    });
  }

  #findReason() {
    if (document.hidden) return "hidden tab";
    if (!document.hasFocus()) return "lost focus";
    if (this.#wasFullScreen && !document.fullscreenElement) return "left full screen";
    return [...measureWindow(), devicePixelRatio].join() === this.#size ? "" : "resized window";
  }
}
