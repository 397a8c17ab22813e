/** The surface of the trials: a canvas on whole device pixels, a prompt and the controls. */

import { createControls } from "./controls.js";
import { measureWindow } from "./display.js";
import { createText, getElement } from "./dom.js";
import { decodeBitmap, PixelRenderer } from "./pixels.js";

export class Stage {
  #root = getElement("stage");
  #canvas = /** @type {HTMLCanvasElement} */ (getElement("canvas"));
  #context = /** @type {CanvasRenderingContext2D} */ (this.#canvas.getContext("2d", { alpha: false }));
  #setup;
  #renderer;
  /** @type {Map<string, Bitmap>} */
  #preloadedBitmaps = new Map();
  /** @type {({ bitmap: Bitmap, box: Box, image: ImageData, isPrerendered: boolean } | null)[]} */
  #layers = [];
  /** @type {Box | null} */
  #drawnBox = null;
  #promptText = "";

  /** @param {Setup} setup */
  constructor(setup) {
    this.#setup = setup;
    this.#renderer = new PixelRenderer(setup.code_table, setup.dither_seed);
    this.#root.style.setProperty("--control-area-height", `${100 * setup.control_area_height}%`);
    this.#resizeCanvas(...setup.extent_px);
  }

  /** @param {EncodedBitmap[]} bitmaps */
  async preloadBitmaps(bitmaps) {
    for (const encoded of bitmaps) this.#preloadedBitmaps.set(encoded.id, await decodeBitmap(encoded));
  }

  /**
   * Decode and allocate all that the frames of `trial` need.
   * @param {TrialStep} trial
   */
  async prepareTrial(trial) {
    const bitmaps = new Map();
    for (const encoded of trial.bitmaps) bitmaps.set(encoded.id, await decodeBitmap(encoded));
    this.#layers = trial.segments.map(({ bitmap: box }) => {
      if (!box) return null;
      const bitmap = bitmaps.get(box.id) ?? this.#preloadedBitmaps.get(box.id);
      const width = 2 * Math.max(-box.left, box.left + box.width, this.#canvas.width / 2);
      const height = 2 * Math.max(-box.top, box.top + box.height, this.#canvas.height / 2);
      if (width > this.#canvas.width || height > this.#canvas.height) this.#resizeCanvas(width, height);
      this.#renderer.prepareBitmap(bitmap);
      const image = new ImageData(box.width, box.height);
      this.#renderer.renderFrame(bitmap, 1, image.data); // the first frame, unless the segment fades in
      return { bitmap, box, image, isPrerendered: true };
    });
    const isClicked = trial.response_controls?.is_clickable || trial.confidence_controls?.is_clickable;
    this.#root.classList.toggle("keys-only", !isClicked);
  }

  /** Replace any page by the empty stage. */
  show() {
    getElement("page").replaceChildren();
    this.clearCanvas();
    this.setPrompt("");
    this.setControls(null);
    this.#root.hidden = false;
  }

  /**
   * @param {number} index
   * @param {number} contrast
   */
  drawSegment(index, contrast) {
    const layer = this.#layers[index];
    if (layer?.box !== this.#drawnBox) this.clearCanvas();
    if (!layer) return;
    const { bitmap, box, image } = layer;
    if (!layer.isPrerendered || contrast !== 1) this.#renderer.renderFrame(bitmap, contrast, image.data);
    layer.isPrerendered = false;
    this.#context.putImageData(image, box.left + this.#canvas.width / 2, box.top + this.#canvas.height / 2);
    this.#drawnBox = box;
  }

  clearCanvas() {
    const box = this.#drawnBox;
    if (!box) return;
    this.#context.fillRect(box.left + this.#canvas.width / 2, box.top + this.#canvas.height / 2, box.width, box.height);
    this.#drawnBox = null;
  }

  /** @param {string} text */
  setPrompt(text) {
    if (text === this.#promptText && text) return;
    this.#promptText = text;
    getElement("prompt").replaceChildren(...(text ? [createText(text)] : []));
  }

  /**
   * @param {Controls | null} controls
   * @param {import("./controls.js").InputHandler} onInput
   */
  setControls(controls, onInput = () => {}) {
    const elements = controls ? [createControls(controls, onInput, this.#positionElement)] : [];
    getElement("controls").replaceChildren(...elements);
  }

  /**
   * Centre a canvas of at least this size, and fill it with the background.
   * @param {number} width
   * @param {number} height
   */
  #resizeCanvas(width, height) {
    const canvas = this.#canvas;
    canvas.width = 2 * Math.ceil(width / 2);
    canvas.height = 2 * Math.ceil(height / 2);
    const box = { left: -canvas.width / 2, top: -canvas.height / 2, width: canvas.width, height: canvas.height };
    this.#positionElement(canvas, box);
    const code = this.#setup.code_table.background_code;
    this.#context.fillStyle = `rgb(${code} ${code} ${code})`;
    this.#context.fillRect(0, 0, canvas.width, canvas.height);
  }

  /**
   * Align `element` with `box`, which is in stimulus pixels from the centre of the window.
   * @param {HTMLElement} element
   * @param {Box} box
   */
  #positionElement = (element, box) => {
    const scale = this.#setup.pixel_scale;
    const [windowWidth, windowHeight] = measureWindow();
    Object.assign(element.style, {
      left: `${((windowWidth >> 1) + scale * box.left) / devicePixelRatio}px`,
      top: `${((windowHeight >> 1) + scale * box.top) / devicePixelRatio}px`,
      width: `${(scale * box.width) / devicePixelRatio}px`,
      height: `${(scale * box.height) / devicePixelRatio}px`,
    });
  };
}
