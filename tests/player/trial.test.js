import assert from "node:assert/strict";
import test from "node:test";

import { TrialRunner } from "../../psychexp/experiment/web/player/trial.js";

const FRAME_MS = 10;
const RENDERED_MS = 13; // the first frame starts at 10 ms
const SECOND_KEY_MS = 200;
const TRIAL = {
  segments: [{ frame_count: 3, duration_ms: 30, rise_ms: 0, fall_ms: 0, ends_on_response: true }],
  rt_start_index: 0,
  blank_ms: 1000,
  rules: {
    response_inputs: ["f", "j"],
    confidence_inputs: [],
    deadline_ms: null,
    simultaneous_press_ms: 0,
    max_event_count: 10,
  },
};

/** Run a trial with one key at `keyMs`, before the first frame is rendered, and one much later. */
async function presentTrialWithKey(context, keyMs) {
  let frameMs = 0;
  let nowMs = 0;
  context.mock.method(performance, "now", () => nowMs);
  const channel = { port1: { close() {} }, port2: { postMessage() {} } };
  context.mock.method(globalThis, "MessageChannel", function () {
    return channel;
  });
  const stage = { setControls() {}, drawSegment() {}, clearCanvas() {}, show() {} };
  const monitor = {
    async waitForFrame() {
      if (frameMs === FRAME_MS) {
        runner.addInput("f", keyMs);
        nowMs = RENDERED_MS;
        channel.port1.onmessage();
      }
      frameMs += FRAME_MS;
      nowMs = frameMs;
      if (frameMs === SECOND_KEY_MS) runner.addInput("j", frameMs);
      return frameMs;
    },
  };
  const runner = new TrialRunner(stage, monitor, { frame_ms: FRAME_MS, input_names: {} });
  return runner.presentTrial(TRIAL);
}

test("a key between drawing and rendering is early", async (context) => {
  const { rt_onset_ms: onsetMs, events } = await presentTrialWithKey(context, RENDERED_MS - 1);
  assert.equal(onsetMs, RENDERED_MS);
  assert.deepEqual(events.map((event) => event.source), ["f", "j"]);
});

test("a key with the time of the RT onset is the response, as it is for the server", async (context) => {
  const { events, segments } = await presentTrialWithKey(context, RENDERED_MS);
  assert.deepEqual(events, [{ source: "f", time_ms: RENDERED_MS }]);
  assert.deepEqual(segments[0].intervals_ms, [FRAME_MS]);
});
