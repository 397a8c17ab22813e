/** Decode the server's bitmaps, and look up their pixels at any point of the envelope. */

const NOISE_OFFSET_COUNT = 1 << 18;

/** @param {string} text */
function decodeBase64(text) {
  const characters = atob(text);
  const bytes = new Uint8Array(characters.length);
  for (let index = 0; index < bytes.length; index++) bytes[index] = characters.charCodeAt(index);
  return bytes;
}

/**
 * @param {EncodedBitmap} encoded
 * @returns {Promise<Bitmap>}
 */
export async function decodeBitmap(encoded) {
  const stream = new Blob([decodeBase64(encoded.levels)]).stream().pipeThrough(new DecompressionStream("deflate"));
  const levels = new Uint8Array(await new Response(stream).arrayBuffer());
  return { levels, contrasts: new Float32Array(decodeBase64(encoded.contrasts).buffer) };
}

/** Renders frames with noisy-bit dithering, from a table of the display's codes. */
export class PixelRenderer {
  #table;
  #randomState;
  #noise = new Uint8Array();
  #codes = new Uint16Array(256); // of each level, with 8 fractional bits

  /**
   * @param {CodeTable} table
   * @param {number} seed
   */
  constructor(table, seed) {
    this.#table = table;
    this.#randomState = seed | 1;
  }

  /**
   * Make enough noise for `bitmap`, so that no frame has to.
   * @param {Bitmap} bitmap
   */
  prepareBitmap(bitmap) {
    const length = bitmap.levels.length + NOISE_OFFSET_COUNT;
    if (this.#noise.length < length) this.#noise = new Uint8Array(length).map(() => this.#drawRandom() >>> 24);
  }

  /**
   * Fill `rgba` with a prepared `bitmap`, whose contrasts are multiplied by `contrast`.
   * @param {Bitmap} bitmap
   * @param {number} contrast
   * @param {Uint8ClampedArray} rgba
   */
  renderFrame({ levels, contrasts }, contrast, rgba) {
    const codes = this.#codes;
    for (let level = 0; level < codes.length; level++) {
      codes[level] = Math.round(256 * this.#lookUpCode(contrast * contrasts[level]));
    }
    const noise = this.#noise.subarray(this.#drawRandom() % NOISE_OFFSET_COUNT);
    const pixels = new Int32Array(rgba.buffer); // little-endian, as every browser's platform is
    const opaque = 255 << 24;
    if (levels.length === pixels.length) {
      for (let index = 0; index < pixels.length; index++) {
        pixels[index] = opaque | (((codes[levels[index]] + noise[index]) >> 8) * 0x010101);
      }
      return;
    }
    for (let index = 0, source = 0; index < pixels.length; index++, source += 3) {
      const red = (codes[levels[source]] + noise[source]) >> 8;
      const green = (codes[levels[source + 1]] + noise[source + 1]) >> 8;
      const blue = (codes[levels[source + 2]] + noise[source + 2]) >> 8;
      pixels[index] = opaque | (blue << 16) | (green << 8) | red;
    }
  }

  /** @param {number} weberContrast */
  #lookUpCode(weberContrast) {
    const { codes, max_contrast: maxContrast, background_code: backgroundCode } = this.#table;
    if (weberContrast === 0) return backgroundCode;
    const fraction = Math.min(Math.max((weberContrast + 1) / (maxContrast + 1), 0), 1);
    const position = fraction * (codes.length - 1);
    const index = Math.min(Math.floor(position), codes.length - 2);
    return codes[index] + (position - index) * (codes[index + 1] - codes[index]);
  }

  /** Return the next 32-bit number of a xorshift generator. */
  #drawRandom() {
    let state = this.#randomState;
    state ^= state << 13;
    state ^= state >>> 17;
    state ^= state << 5;
    this.#randomState = state;
    return state >>> 0;
  }
}
