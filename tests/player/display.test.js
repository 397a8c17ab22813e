import assert from "node:assert/strict";
import test from "node:test";

import { Interruption, isTabSwitch } from "../../psychexp/experiment/web/player/display.js";

test.beforeEach(() => {
  globalThis.document = Object.assign(new EventTarget(), { hidden: false });
});

test("a loss of focus is a switch of tabs if the page is hidden next", async () => {
  const result = isTabSwitch(new Interruption("lost focus"));
  globalThis.document.dispatchEvent(new Event("visibilitychange"));
  assert.equal(await result, true);
});

test("a loss of focus is no switch of tabs if the page stays visible", async (context) => {
  const timeout = new AbortController();
  context.mock.method(AbortSignal, "timeout", () => timeout.signal);
  const result = isTabSwitch(new Interruption("lost focus"));
  timeout.abort();
  assert.equal(await result, false);
});
