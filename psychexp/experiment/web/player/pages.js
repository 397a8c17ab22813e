/** The untimed pages. Each works by touch, by mouse, and by keyboard alone. */

import { createElement, createText, getElement } from "./dom.js";
import { getKeyCode, isExpectedKey, isShortcut } from "./keys.js";

// ISO/IEC 7810 ID-1
const CARD_LENGTH_CM = 8.56;
const CARD_WIDTH_CM = 5.398;
const CARD_RANGE_CSS_PX = [150, 900];
const MIN_READING_MS = 200; // so that a key or a second click meant for the screen before skips no page

let pageController = new AbortController();

/**
 * Replace the screen's contents, and return a signal that aborts when they are replaced in turn.
 * @param {(Node | string)[]} children
 */
export function showPage(...children) {
  pageController.abort();
  pageController = new AbortController();
  const page = getElement("page");
  getElement("stage").hidden = true;
  page.replaceChildren(...children);
  page.tabIndex = -1;
  page.focus();
  scrollTo(0, 0);
  return pageController.signal;
}

/**
 * Show `children` above a button for each caption, and return the index of the one that is pressed.
 * @param {Node[]} children
 * @param {string[]} captions
 * @param {KeyDescription} [key] Presses the first button.
 * @returns {Promise<number>}
 */
export function waitForButton(children, captions, key) {
  const buttons = captions.map((caption) => createElement("button", { type: "button" }, [caption]));
  const signal = showPage(...children, createElement("div", { className: "actions" }, buttons));
  const readyMs = performance.now() + MIN_READING_MS;
  if (buttons.length === 1) buttons[0].focus({ preventScroll: true });
  return new Promise((resolve) => {
    /** @param {number} index */
    function choose(index) {
      if (performance.now() < readyMs) return;
      showPage();
      resolve(index);
    }
    for (const [index, button] of buttons.entries()) button.addEventListener("click", () => choose(index));
    addEventListener("keydown", (event) => {
      const isProceedKey = key && !isShortcut(event) && isExpectedKey(event, key);
      const isHeldOnButton = event.repeat && ["Enter", " "].includes(event.key);
      if (isProceedKey || isHeldOnButton) event.preventDefault();
      if (isProceedKey && !event.repeat) choose(0);
    }, { signal });
  });
}

/**
 * Ask for each key in turn, and return what the browser reports for it.
 * @param {Study} study
 */
export async function checkKeys({ keys, texts }) {
  /** @type {CheckedKeys} */
  const checkedKeys = {};
  for (const expected of keys) {
    const request = createText(texts.press_key.replaceAll("{key}", () => expected.label), "code");
    const error = createElement("div", { role: "alert" });
    const signal = showPage(createText(texts.keyboard), request, error);
    checkedKeys[expected.name] = await new Promise((resolve) => {
      addEventListener("keydown", (event) => {
        if (event.repeat || isShortcut(event)) return;
        const code = getKeyCode(event);
        const isTaken = Object.values(checkedKeys).some(([, takenCode]) => takenCode === code);
        if (isExpectedKey(event, expected) && !isTaken) {
          event.preventDefault();
          resolve([event.key.slice(0, 40), code]);
        } else if (event.key !== "Shift") {
          error.replaceChildren(createText(texts.wrong_key));
        }
      }, { signal });
    });
  }
  showPage();
  return checkedKeys;
}

/**
 * Let the participant match a box to a bank card, and return the device pixels in a centimetre.
 * @param {Study} study
 */
export async function measureCard({ texts, distance_cm: distanceCm }) {
  const [min, max] = CARD_RANGE_CSS_PX.map(String);
  const text = texts.card.replaceAll("{distance}", String(distanceCm));
  const slider = createElement("input", { type: "range", min, max, value: "200", ariaLabel: text });
  const card = createElement("div", { className: "card" });
  const isUpright = innerWidth < innerHeight;
  function resizeCard() {
    const sidesPx = [1, CARD_WIDTH_CM / CARD_LENGTH_CM].map((ratio) => `${ratio * slider.valueAsNumber}px`);
    [card.style.width, card.style.height] = isUpright ? sidesPx.reverse() : sidesPx;
  }
  slider.addEventListener("input", resizeCard);
  resizeCard();
  const pressed = waitForButton([createText(text), slider, card], [texts.proceed]);
  // A participant must move the slider to go on.
  const button = /** @type {HTMLButtonElement} */ (document.querySelector(".actions button"));
  button.disabled = true;
  slider.addEventListener("input", () => (button.disabled = false));
  slider.focus();
  await pressed;
  return (slider.valueAsNumber * devicePixelRatio) / CARD_LENGTH_CM;
}

/**
 * Return the answer to `question`, which the server validates.
 * @param {QuestionStep} question
 * @param {string} caption
 * @param {string} rejectedText
 * @returns {Promise<string>}
 */
export function askQuestion(question, caption, rejectedText) {
  const label = Object.assign(createText(question.text), { id: "question" });
  const name = "answer";
  let field;
  if (question.type === "choice") {
    const options = question.choices.map((value) => {
      return createElement("label", { dir: "auto" }, [createElement("input", { type: "radio", name, value }), value]);
    });
    field = createElement("fieldset", {}, options);
  } else {
    const properties = { name, dir: "auto", maxLength: question.max_length, value: rejectedText };
    field = createElement("input", { type: "text", autocomplete: "off", ...properties });
  }
  field.setAttribute("aria-labelledby", label.id);
  const notes = [question.hint, question.error].filter(Boolean).map((text) => createText(text));
  const alert = createElement("div", { role: "alert" }, notes);
  const form = createElement("form", {}, [label, field, alert, createElement("button", {}, [caption])]);
  showPage(form);
  const readyMs = performance.now() + MIN_READING_MS;
  form.querySelector("input")?.focus();
  form.addEventListener("keydown", (event) => {
    if (event.repeat && event.key === "Enter") event.preventDefault();
  });
  return new Promise((resolve) => {
    form.addEventListener("submit", (event) => {
      event.preventDefault();
      if (performance.now() < readyMs) return;
      resolve(String(new FormData(form).get(name) ?? "").toWellFormed());
      showPage();
    });
  });
}

/**
 * Show `text` above a progress bar, and return the bar.
 * @param {string} text
 * @param {number} max
 */
export function showProgress(text, max) {
  const bar = createElement("progress", { max, value: 0, ariaLabel: text });
  showPage(createText(text), bar);
  return bar;
}

/**
 * Show the last page, with the completion code or the time of the next session.
 * @param {string} text
 * @param {Completion} completion
 * @param {Study} study
 */
export function showCompletion(text, completion, { texts }) {
  if (completion.next_session) {
    const time = new Date(completion.next_session).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
    showPage(createText(texts.next_session.replaceAll("{time}", time)));
    return;
  }
  /** @type {Node[]} */
  const children = [createText(text)];
  if (completion.code) children.push(createText(texts.completion), createText(completion.code, "code"));
  if (completion.redirect) children.push(createElement("a", { href: completion.redirect }, [texts.leave]));
  showPage(...children);
}
