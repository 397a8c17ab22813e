/** Take a participant from the consent page to the completion code. */

import { Api, createRandomId, Refusal } from "./api.js";
import { DisplayMonitor, enterFullScreen, Interruption, isTabSwitch, measureDisplay } from "./display.js";
import { createText, getElement, sleep } from "./dom.js";
import { checkKeys, measureCard, showCompletion, showPage, waitForButton } from "./pages.js";
import { LOST_CONNECTION, resendLastReply, SessionRunner } from "./session.js";
import { ParticipantStorage } from "./storage.js";

/** @typedef {import("./session.js").Context} Context */

const REDIRECT_DELAY_MS = 3000;
const MIN_CODE_FOR_BLACK_TEXT = 118; // from which black has more contrast than white
const RETRIED_REFUSALS = ["small_window", "refresh_rate"];

const parameters = Object.fromEntries(new URLSearchParams(location.search));

/** @param {Study} study */
function applyAppearance(study) {
  const root = document.documentElement;
  const code = study.background_code;
  root.lang = study.texts.language;
  root.style.setProperty("--background", `rgb(${code} ${code} ${code})`);
  root.style.setProperty("--foreground", code < MIN_CODE_FOR_BLACK_TEXT ? "#fff" : "#000");
  root.style.setProperty("--font", JSON.stringify(study.font));
  document.body.dir = study.direction;
  Object.assign(getElement("notice"), { dir: study.direction, textContent: study.texts.reconnecting });
}

/**
 * Return the text of an error, with its technical detail in a pilot.
 * @param {unknown} error
 * @param {Study} study
 */
function describeError(error, study) {
  const text = study.texts[error instanceof Refusal ? error.textName : "error"];
  const detail = study.is_pilot && error instanceof Error ? error.message : "";
  return detail ? [createText(text), createText(detail, "detail")] : [createText(text)];
}

/**
 * Return the stored result of a check, or run the check if `signature` has changed since.
 * @template T
 * @param {Context} context
 * @param {string} name
 * @param {string} signature
 * @param {(study: Study) => Promise<T>} runCheck
 * @returns {Promise<T>}
 */
async function loadOrRunCheck({ study, storage }, name, signature, runCheck) {
  const stored = (await storage.readValues())[name];
  if (stored?.signature === signature) return stored.result;
  const result = await runCheck(study);
  await storage.updateValues(() => ({ [name]: { signature, result } }));
  return result;
}

/**
 * Run the checks that need the participant, and return their part of the display report.
 * @param {Context} context
 */
async function runManualChecks(context) {
  const { study } = context;
  const keys = await loadOrRunCheck(context, "keys", JSON.stringify(study.keys), checkKeys);
  if (!study.distance_cm) return { keys, px_per_cm: null };
  const screenSignature = [Math.max(screen.width, screen.height), devicePixelRatio].join();
  return { keys, px_per_cm: await loadOrRunCheck(context, "card", screenSignature, measureCard) };
}

/**
 * Deliver any reply that is left from another page, and return what is then due.
 * @param {Context} context
 * @returns {Promise<{ is_new: boolean, completion: Completion | null }>}
 */
async function fetchStatus(context) {
  await resendLastReply(context);
  return context.api.send("status", { parameters });
}

/**
 * Reload the page if the server was restarted with other texts, keys or colours.
 * @param {Context} context
 */
async function reloadIfEdited({ api, study }) {
  if (JSON.stringify(await api.send("study")) === JSON.stringify(study)) return;
  location.reload();
  await new Promise(() => {});
}

/**
 * Check the display, open the session, and run it to its end.
 * @param {Context} context
 * @param {boolean} hasConsented
 * @param {AbortSignal} signal
 */
async function runSession(context, hasConsented, signal) {
  const { study, api, storage } = context;
  showPage(createText(study.texts.checking));
  await enterFullScreen();
  const manualReport = await runManualChecks(context);
  showPage(createText(study.texts.checking));
  const display = { ...manualReport, ...(await measureDisplay()) };
  const monitor = new DisplayMonitor(signal);
  await reloadIfEdited(context);
  // From this write on, no other tab starts a trial. The clock covers an order that was not saved.
  const pageId = createRandomId(16);
  const values = await storage.updateValues(({ pageOrder = 0 }) => {
    return { pageId, pageOrder: Math.max(pageOrder + 1, Date.now()) };
  });
  const status = await fetchStatus(context);
  if (status.completion) return { text: study.texts.finished, completion: status.completion };
  // A pilot that starts afresh has the trial number of its earlier run.
  const { lastStartedTrial = null } = await storage.updateValues(() => (status.is_new ? { lastStartedTrial: [0, 0] } : {}));
  const setup = await api.send("open", {
    parameters,
    page_id: pageId,
    page_order: values.pageOrder,
    has_consented: hasConsented,
    display,
    stop_reason: values.stopReason ?? "reload",
    last_started_trial: lastStartedTrial,
  });
  await storage.updateValues(() => ({ stopReason: null }));
  return new SessionRunner(context, pageId, setup, monitor, signal).runSteps();
}

/**
 * Run the session, and resume it after each interruption.
 * @param {Context} context
 * @param {boolean} hasConsented
 */
async function runUntilComplete(context, hasConsented) {
  const { study, storage } = context;
  let message = [createText(study.texts.full_screen)];
  for (;;) {
    await waitForButton(message, [study.texts.proceed]);
    const controller = new AbortController();
    try {
      return await runSession(context, hasConsented, controller.signal);
    } catch (error) {
      if (error instanceof Interruption) {
        const stopReason = error.message;
        await storage.updateValues(() => ({ stopReason }));
        if (await isTabSwitch(error)) await storage.updateValues(() => ({ stopReason: "hidden tab" }));
        message = [createText(stopReason === LOST_CONNECTION ? study.texts.reconnected : study.texts.paused)];
      } else if (error instanceof Refusal && RETRIED_REFUSALS.includes(error.textName)) {
        message = describeError(error, study);
      } else {
        throw error;
      }
    } finally {
      controller.abort();
    }
  }
}

/** @param {Context} context */
async function runStudy(context) {
  const { study, api, storage } = context;
  api.token = await storage.loadToken();
  const status = await fetchStatus(context);
  if (status.completion) {
    showCompletion(study.texts.finished, status.completion, study);
    return;
  }
  const consent = status.is_new ? study.consent : null;
  if (consent && (await waitForButton([createText(consent.text.trim())], [consent.accept, consent.decline]))) {
    showPage(createText(consent.refusal));
    return;
  }
  const { text, completion } = await runUntilComplete(context, Boolean(consent));
  showCompletion(text, completion, study);
  if (document.fullscreenElement) await document.exitFullscreen().catch(() => {});
  if (completion.redirect && !study.is_pilot) {
    await sleep(REDIRECT_DELAY_MS);
    location.assign(completion.redirect);
  }
}

const api = new Api((isWaiting) => (getElement("notice").hidden = !isWaiting));
/** @type {Study} */
const study = await api.send("study");
applyAppearance(study);
showPage();
try {
  const identity = (parameters[study.id_parameter] ?? "").trim().toLowerCase();
  const storage = new ParticipantStorage(`${location.pathname} ${study.id_parameter} ${identity}`);
  await runStudy({ study, api, storage });
} catch (error) {
  showPage(...describeError(error, study));
  if (!(error instanceof Refusal)) throw error;
}
