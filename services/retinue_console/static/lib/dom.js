// Every element is built here, and a string only ever becomes a text node.

// Marks that reorder or hide text would let a call read as something other than what runs.
const STEERING = /[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g;

export const inert = (text) => text.replace(STEERING, (c) => `\\u${c.charCodeAt(0).toString(16).padStart(4, "0")}`);

export const isObject = (thing) => Boolean(thing) && Object.getPrototypeOf(thing) === Object.prototype;

/** h("a.button", {href, onclick}, ...children). Properties are optional, and empty children are left out. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes.filter(Boolean));
  const properties = isObject(children[0]) ? children.shift() : {};
  for (const [name, value] of Object.entries(properties)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name.startsWith("--")) element.style.setProperty(name, value);
    else if (value !== null && value !== undefined) element.setAttribute(name, value);
  }
  return fill(element, children);
}

export function fill(element, ...children) {
  const shown = children.flat(Infinity).filter((child) => child !== null && child !== undefined && child !== false);
  element.replaceChildren(...shown.map((child) => (child instanceof Node ? child : inert(String(child)))));
  return element;
}

const painted = new WeakMap();

// A browser drops a click if its control is replaced between the press and the release, so painting waits for it.
const postponed = new Map();
let pressed = null;

function release() {
  pressed = null;
  setTimeout(() => [...postponed].forEach(([element, how]) => paint(element, ...how))); // After the click.
}

addEventListener("pointerdown", ({ target }) => (pressed = target.closest?.("a, button")), true);
for (const type of ["pointerup", "pointercancel", "contextmenu"]) addEventListener(type, release, true);

/** Fill an element again only if `data` has changed, and keep the keyboard's place, by `data-key` if need be. */
export function paint(element, data, build) {
  if (pressed && element.contains(pressed)) return void postponed.set(element, [data, build]);
  postponed.delete(element);
  const signature = JSON.stringify(data);
  if (painted.get(element) === signature) return;
  painted.set(element, signature);
  const identity = (control) => control.dataset.key ?? control.getAttribute("href") ?? control.textContent;
  const focused = element.contains(document.activeElement) ? identity(document.activeElement) : null;
  fill(element, build(data));
  if (focused === null) return;
  [...element.querySelectorAll("a, button")].find((one) => identity(one) === focused)?.focus({ preventScroll: true });
}

/** Gives `parent` these children. Those that are in place are left alone, with the focus that they may have. */
export function arrange(parent, children) {
  for (const child of [...parent.children]) if (!children.includes(child)) child.remove();
  for (const [place, child] of children.entries())
    if (parent.children[place] !== child) parent.insertBefore(child, parent.children[place] ?? null);
}

const RING = "M8 2.25a5.75 5.75 0 1 0 0 11.5a5.75 5.75 0 0 0 0-11.5";
const ICONS = {
  good: `${RING}M5.6 8.2l1.7 1.7l3.1-3.6`,
  bad: `${RING}M6 6l4 4M10 6l-4 4`,
  stopped: `${RING}M5.5 8h5`,
  active: "M8 2.25a5.75 5.75 0 1 1-5.75 5.75",
  idle: `${RING}M8 5v3.2l2 1.3`,
  person: "M8 2.5a2.6 2.6 0 1 0 0 5.2a2.6 2.6 0 0 0 0-5.2M3 13.5c.4-2.3 2.4-3.4 5-3.4s4.6 1.1 5 3.4",
  held: `${RING}M6.6 6v4M9.4 6v4`,
  blocked: "M8 2.5l6 10.5H2zM8 6.8v2.7M8 11.2v.1",
  chevron: "M6 4l4 4l-4 4",
  close: "M4 4l8 8M12 4l-8 8",
};

export function icon(name) {
  const [svg, path] = ["svg", "path"].map((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag));
  svg.setAttribute("viewBox", "0 0 16 16");
  svg.setAttribute("class", `icon icon-${name}`);
  svg.setAttribute("aria-hidden", "true");
  path.setAttribute("d", ICONS[name]);
  svg.append(path);
  return svg;
}
