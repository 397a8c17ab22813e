/** Recognise keys on any keyboard layout. */

/**
 * Return whether `event` comes from the key that the participant knows by the expected name.
 * That is the key with this character. A key in the US position counts too, as for the digits of a
 * French layout or the letters of a Russian one, unless it has another Latin letter.
 * @param {Pick<KeyboardEvent, "key" | "code">} event
 * @param {KeyDescription} expected
 */
export function isExpectedKey(event, expected) {
  const key = event.key.toLowerCase();
  return key === expected.key || (event.code === expected.code && !/^[a-z]$/.test(key));
}

/**
 * Return whether `event` is a browser's command, such as a reload, and so no input to the study.
 * @param {KeyboardEvent} event
 */
export function isShortcut(event) {
  const isModifier = ["Control", "Meta", "Alt"].includes(event.key);
  return !isModifier && (event.ctrlKey || event.metaKey || event.altKey);
}

/**
 * Return the key's position or, from a keyboard that reports none, its character.
 * @param {KeyboardEvent} event
 */
export function getKeyCode(event) {
  return (event.code || event.key).slice(0, 40);
}
