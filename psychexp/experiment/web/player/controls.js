/** The buttons, scales, sliders and clickable images of a trial. */

import { createElement } from "./dom.js";

/** @typedef {(source: string, timeMs: number) => void} InputHandler */

/**
 * Return the element of `controls`, which reports each press by mouse, pen or finger.
 * @param {Controls} controls
 * @param {InputHandler} onInput
 * @param {(element: HTMLElement, box: Box) => void} positionElement
 */
export function createControls(controls, onInput, positionElement) {
  /**
   * @param {HTMLElement} element
   * @param {(event: PointerEvent) => string} getInput
   */
  function listenForPress(element, getInput) {
    if (!controls.is_clickable) return element;
    element.classList.add("clickable");
    element.addEventListener("pointerdown", (event) => {
      if (event.button === 0) onInput(getInput(event), event.timeStamp);
    });
    return element;
  }

  const { kind, inputs } = controls;
  if (kind === "images") {
    const regions = controls.boxes.map((box, index) => {
      const region = createElement("div", { className: "image-region" });
      positionElement(region, box);
      return listenForPress(region, () => inputs[index]);
    });
    return createElement("div", {}, regions);
  }
  let row;
  if (kind === "slider") {
    const line = createElement("div", { className: "line" });
    row = listenForPress(createElement("div", { className: "track" }, [line]), (event) => {
      const { left, width } = line.getBoundingClientRect();
      const fraction = Math.min(Math.max((event.clientX - left) / width, 0), 1);
      return inputs[Math.round(fraction * (inputs.length - 1))];
    });
  } else {
    const buttons = controls.captions.map((caption, index) => {
      const button = createElement("div", { className: "control", dir: "auto" }, [caption]);
      return listenForPress(button, () => inputs[index]);
    });
    row = createElement("div", { className: "row" }, buttons);
  }
  const anchors = controls.anchors.map((anchor) => createElement("div", {}, [createElement("bdi", {}, [anchor])]));
  const anchorRow = createElement("div", { className: "anchors" }, anchors);
  return createElement("div", { className: `control-area ${kind}` }, [row, anchorRow]);
}
