import assert from "node:assert/strict";
import { test } from "node:test";

import { isExpectedKey } from "../../psychexp/experiment/web/player/keys.js";
import { ResponseTracker } from "../../psychexp/experiment/web/player/response.js";
import { estimateFramePeriod, FrameSequencer } from "../../psychexp/experiment/web/player/timing.js";

test("a key is recognised by its character, or else by its position", () => {
  const letterA = { key: "a", code: "KeyA" };
  assert.ok(isExpectedKey({ key: "A", code: "KeyQ" }, letterA)); // French, with Caps Lock
  assert.ok(!isExpectedKey({ key: "q", code: "KeyA" }, letterA));
  assert.ok(isExpectedKey({ key: "ф", code: "KeyA" }, letterA));
  assert.ok(isExpectedKey({ key: "&", code: "Digit1" }, { key: "1", code: "Digit1" }));
});

test("the refresh period is found despite dropped frames and a timer that steps by 1 ms", () => {
  for (const refreshHz of [59.94, 75, 144, 240]) {
    const frameNumbers = Array.from({ length: 70 }, (_, index) => index).filter((index) => index % 11 !== 5);
    const timesMs = frameNumbers.map((number) => Math.floor(123.4 + (1000 * number) / refreshHz));
    assert.ok(Math.abs((estimateFramePeriod(timesMs) * refreshHz) / 1000 - 1) < 0.01);
  }
});

test("a dropped frame does not lengthen a segment, and is in its log", () => {
  const segment = { frame_count: 4, duration_ms: 40, rise_ms: 0, fall_ms: 0, ends_on_response: false };
  const sequencer = new FrameSequencer({ segments: [segment], is_ended_by_response: false }, 10);
  const frames = [100, 110, 130, 140].map((timeMs) => sequencer.advanceFrame(timeMs, false));
  assert.deepEqual(frames.map(Boolean), [true, true, true, false]);
  assert.deepEqual(sequencer.log, [{ index: 0, onset_ms: 100, offset_ms: 140, intervals_ms: [10, 20, 10] }]);
});

test("the response is kept after more stray keys than a message may have", () => {
  const rules = { response_inputs: ["f"], confidence_inputs: [], deadline_ms: null, max_event_count: 2 };
  const tracker = new ResponseTracker(rules, { KeyF: "f" });
  tracker.rtOnsetMs = 0;
  for (const [index, source] of ["KeyX", "KeyX", "KeyX", "KeyF"].entries()) tracker.addEvent({ source, time_ms: index });
  assert.deepEqual(tracker.events.map((event) => event.source), ["KeyX", "KeyX", "KeyF"]);
});
