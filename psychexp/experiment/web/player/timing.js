/** Frame timing and the envelope. Shared cases check both against their Python counterparts. */

/**
 * Return the contrast multiplier of a segment at `elapsedMs` after its onset.
 * @param {Envelope} envelope
 * @param {number} elapsedMs
 */
export function computeEnvelope(envelope, elapsedMs) {
  const remainingMs = envelope.duration_ms - elapsedMs;
  if (elapsedMs < 0 || remainingMs < 0) return 0;
  if (elapsedMs < envelope.rise_ms) return (1 - Math.cos((Math.PI * elapsedMs) / envelope.rise_ms)) / 2;
  if (remainingMs < envelope.fall_ms) return (1 - Math.cos((Math.PI * remainingMs) / envelope.fall_ms)) / 2;
  return 1;
}

/** Decides what each animation frame of a trial shows, and logs the frames' times. */
export class FrameSequencer {
  /** @type {SegmentFrames[]} */
  log = [];
  #trial;
  #frameMs;

  /**
   * @param {Pick<TrialStep, "segments" | "is_ended_by_response">} trial
   * @param {number} frameMs
   */
  constructor(trial, frameMs) {
    this.#trial = trial;
    this.#frameMs = frameMs;
  }

  /**
   * Return the segment and the contrast of the frame at `timeMs`, or null for the final blank.
   * The contrast is that of the envelope at the midpoint of the frame's time on the screen.
   * @param {number} timeMs
   * @param {boolean} hasResponse
   */
  advanceFrame(timeMs, hasResponse) {
    const { segments, is_ended_by_response: isEndedByResponse } = this.#trial;
    let index = 0;
    const frames = this.log.at(-1);
    if (frames) {
      frames.intervals_ms.push(Math.round(10 * (timeMs - frames.offset_ms)) / 10);
      frames.offset_ms = timeMs;
      const segment = segments[frames.index];
      const midpointMs = timeMs - frames.onset_ms + this.#frameMs / 2;
      const isEndedEarly = hasResponse && (isEndedByResponse || segment.ends_on_response);
      if (!isEndedEarly && midpointMs < segment.frame_count * this.#frameMs) {
        const contrast = computeEnvelope(segment, Math.min(midpointMs, segment.duration_ms));
        return { index: frames.index, contrast };
      }
      index = isEndedEarly && isEndedByResponse ? segments.length : frames.index + 1;
    }
    if (index === segments.length) return null;
    this.log.push({ index, onset_ms: timeMs, offset_ms: timeMs, intervals_ms: [] });
    const midpointMs = Math.min(this.#frameMs, segments[index].duration_ms) / 2;
    return { index, contrast: computeEnvelope(segments[index], midpointMs) };
  }
}

/**
 * Return the refresh period, from the times of consecutive animation frames that may have gaps.
 * @param {number[]} timesMs
 */
export function estimateFramePeriod(timesMs) {
  const intervalsMs = timesMs.slice(1).map((timeMs, index) => timeMs - timesMs[index]);
  const medianMs = intervalsMs.toSorted((a, b) => a - b)[intervalsMs.length >> 1];
  // The mean of the regular intervals is finer than the steps of the timer.
  const regularMs = intervalsMs.filter((intervalMs) => Math.abs(intervalMs - medianMs) <= medianMs / 2);
  return regularMs.reduce((sum, intervalMs) => sum + intervalMs) / regularMs.length;
}
