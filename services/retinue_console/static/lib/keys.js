// Single keys that work while the keyboard is in no field.

const PAUSE = 1000;
const FIELDS = "input, textarea, select, dialog";
let strayAt = -Infinity;

// A letter that does nothing means that somebody has missed the field. Their next letters decide nothing.
addEventListener("keydown", ({ key, defaultPrevented, target, timeStamp, ctrlKey, metaKey }) => {
  const isStray = /^\S$/.test(key) && !defaultPrevented && !ctrlKey && !metaKey && !target.closest(FIELDS);
  if (isStray) strayAt = timeStamp;
  else if (defaultPrevented) strayAt = -Infinity;
});

/** `handle(key, isTyping)` gives whether it used the key. One that is held down counts once. */
export function onKeys(signal, handle) {
  function listen(event) {
    if (event.repeat || event.ctrlKey || event.metaKey || event.altKey || event.target.closest(FIELDS)) return;
    if (handle(event.key, event.timeStamp - strayAt < PAUSE)) event.preventDefault();
  }
  document.addEventListener("keydown", listen, { signal });
}

/** Presses the button in `element` whose `aria-keyshortcuts` is this key, if one is on screen. */
export function press(element, key) {
  const hasKey = (one) => one.ariaKeyShortcuts.toLowerCase() === key && one.checkVisibility();
  const found = [...element.querySelectorAll("button[aria-keyshortcuts]")].find(hasKey);
  found?.focus();
  found?.click();
  return Boolean(found);
}
