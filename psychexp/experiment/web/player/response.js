/** Follows a trial's inputs, only to know when the trial is over. The server scores them. */
export class ResponseTracker {
  /** @type {RawInput[]} */
  events = [];
  rtOnsetMs = Infinity;
  /** @type {number | null} */
  responseMs = null;
  hasConfidence = false;
  #rules;
  #inputNames;

  /**
   * @param {ResponseRules} rules
   * @param {Record<string, string>} inputNames The name of each key by its code.
   */
  constructor(rules, inputNames) {
    this.#rules = rules;
    this.#inputNames = new Map(Object.entries(inputNames));
  }

  /** @param {RawInput} event */
  addEvent(event) {
    const rules = this.#rules;
    const name = this.#inputNames.get(event.source) ?? event.source;
    let isEssential = false;
    if (this.responseMs === null) {
      const isInTime = event.time_ms >= this.rtOnsetMs && !this.isPastDeadline(event.time_ms);
      isEssential = isInTime && rules.response_inputs.includes(name);
      if (isEssential) this.responseMs = event.time_ms;
    } else if (!this.hasConfidence && event.time_ms >= this.responseMs) {
      isEssential = rules.confidence_inputs.includes(name);
      this.hasConfidence = isEssential;
    }
    if (isEssential || this.events.length < rules.max_event_count) this.events.push(event);
  }

  /** @param {number} timeMs */
  isPastDeadline(timeMs) {
    return timeMs - this.rtOnsetMs > (this.#rules.deadline_ms ?? Infinity);
  }

  /**
   * Return whether the response is final, given all inputs up to `timeMs`.
   * @param {number} timeMs
   */
  isComplete(timeMs) {
    if (this.responseMs === null) return this.isPastDeadline(timeMs);
    if (this.#rules.confidence_inputs.length && !this.hasConfidence) return false;
    return timeMs - this.responseMs >= this.#rules.simultaneous_press_ms;
  }
}
