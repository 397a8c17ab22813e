import assert from "node:assert/strict";
import test from "node:test";

import { PixelRenderer } from "../../psychexp/experiment/web/player/pixels.js";

test("each channel of a colour pixel gets the code of its own level", () => {
  // On this linear display, the code is 100 · (1 + Weber contrast).
  const renderer = new PixelRenderer({ codes: [0, 200], max_contrast: 1, background_code: 100 }, 1);
  const contrasts = Float32Array.from({ length: 256 }, (_, level) => level / 100 - 1);
  const bitmap = { levels: Uint8Array.of(0, 100, 200, 160, 20, 80), contrasts };
  const rgba = new Uint8ClampedArray(8);
  renderer.prepareBitmap(bitmap);
  renderer.renderFrame(bitmap, 0.5, rgba);
  assert.deepEqual([...rgba], [50, 100, 150, 255, 130, 60, 90, 255]);
});
