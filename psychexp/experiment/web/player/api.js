/** Send requests to the server, again and again until one is answered. */

import { sleep } from "./dom.js";

const REQUEST_TIMEOUT_MS = 10_000; // doubles with each timeout, for a slow connection
const MAX_REQUEST_TIMEOUT_MS = 160_000;
const MAX_RETRY_DELAY_MS = 3000;
const NOTICE_DELAY_MS = 3000;

/** The server will not do what was asked. `textName` is the text to show. */
export class Refusal extends Error {
  /**
   * @param {string} textName
   * @param {string} detail
   */
  constructor(textName, detail) {
    super(detail);
    this.textName = textName;
  }
}

/**
 * Return `byteCount` random bytes in hexadecimal.
 * @param {number} byteCount
 */
export function createRandomId(byteCount) {
  const bytes = crypto.getRandomValues(new Uint8Array(byteCount));
  return Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("");
}

export class Api {
  token = "";
  /** Whether the notice of a lost connection was shown during the latest request. */
  wasNoticeShown = false;
  #setWaiting;

  /** @param {(isWaiting: boolean) => void} setWaiting Shows or hides the notice of a lost connection. */
  constructor(setWaiting) {
    this.#setWaiting = setWaiting;
  }

  /**
   * Return the answer to `message`, or throw a `Refusal`. Every request is safe to repeat.
   * @param {string} endpoint
   * @param {object} [message]
   * @returns {Promise<any>}
   */
  async send(endpoint, message) {
    const showNotice = () => {
      this.wasNoticeShown = true;
      this.#setWaiting(true);
    };
    this.wasNoticeShown = false;
    const noticeTimer = setTimeout(showNotice, NOTICE_DELAY_MS);
    try {
      let timeoutMs = REQUEST_TIMEOUT_MS;
      for (let failureCount = 0; ; failureCount++) {
        const signal = AbortSignal.timeout(timeoutMs);
        const answer = await this.#attemptRequest(endpoint, message, signal);
        if (answer) return answer;
        if (signal.aborted) timeoutMs = Math.min(2 * timeoutMs, MAX_REQUEST_TIMEOUT_MS);
        if (failureCount) showNotice();
        await sleep(Math.min(100 * 2 ** failureCount, MAX_RETRY_DELAY_MS));
      }
    } finally {
      clearTimeout(noticeTimer);
      this.#setWaiting(false);
    }
  }

  /**
   * Return the answer, or null if the request should be repeated.
   * @param {string} endpoint
   * @param {object | undefined} message
   * @param {AbortSignal} signal
   */
  async #attemptRequest(endpoint, message, signal) {
    let response;
    let answer;
    try {
      response = await fetch(`api/${endpoint}`, {
        method: message ? "POST" : "GET",
        headers: { "Content-Type": "application/json", "X-Session-Token": this.token },
        body: JSON.stringify(message),
        signal,
      });
      answer = response.status === 413 ? { text_name: "error" } : await response.json();
    } catch {
      return null; // there was no answer, or it came from a proxy or a network's login page
    }
    if (response.ok) return answer;
    if (response.status === 429 || response.status >= 500 || !answer?.text_name) return null;
    throw new Refusal(answer.text_name, answer.detail);
  }
}
