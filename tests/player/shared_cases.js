/** Apply the function named on the command line to each case in the JSON of standard input. */

import { json } from "node:stream/consumers";

import { decodeBitmap, PixelRenderer } from "../../psychexp/experiment/web/player/pixels.js";
import { ResponseTracker } from "../../psychexp/experiment/web/player/response.js";
import { computeEnvelope, FrameSequencer } from "../../psychexp/experiment/web/player/timing.js";

const RENDERED_FRAME_COUNT = 400;

function checkCompletion(rules, events, timeMs) {
  const tracker = new ResponseTracker(rules, {});
  tracker.rtOnsetMs = 0;
  for (const event of events) tracker.addEvent(event);
  return tracker.isComplete(timeMs);
}

/** As in the lab, a response affects the first frame that is drawn after the flip that follows it. */
function listFrames(trial, frameMs, rtMs) {
  const sequencer = new FrameSequencer(trial, frameMs);
  const frames = [];
  for (;;) {
    const rtOnsetMs = sequencer.log[trial.rt_start_index]?.onset_ms ?? Infinity;
    const timeMs = frames.length * frameMs;
    const frame = sequencer.advanceFrame(timeMs, rtOnsetMs + rtMs <= timeMs - frameMs);
    if (!frame) return frames;
    frames.push([frame.index, frame.contrast]);
  }
}

async function renderFrames(setup, encodedBitmap, contrast) {
  const renderer = new PixelRenderer(setup.code_table, setup.dither_seed);
  const bitmap = await decodeBitmap(encodedBitmap);
  renderer.prepareBitmap(bitmap);
  const rgba = new Uint8ClampedArray(4 * encodedBitmap.width * encodedBitmap.height);
  return Array.from({ length: RENDERED_FRAME_COUNT }, () => {
    renderer.renderFrame(bitmap, contrast, rgba);
    return Array.from(rgba.filter((_, index) => index % 4 === 1));
  });
}

const functions = { evaluateEnvelope: computeEnvelope, checkCompletion, listFrames, renderFrames };
const cases = await json(process.stdin);
console.log(JSON.stringify(await Promise.all(cases.map((values) => functions[process.argv[2]](...values)))));
