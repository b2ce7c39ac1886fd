// Signing in, with a token or a link's code, and where the person lands afterwards.

import { checkToken, identity, read, redeem } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { button, problem } from "../lib/widgets.js";

const WANTED = "retinue.wanted"; // In localStorage, since a sign-in link often opens in another tab.
const WANTED_FOR = 30 * 60_000;
const NO_PLACE = /^#?\/?(sign-in)?$/;
// Outside the view, which is built again if an earlier token is refused while a link is being followed.
const outcome = h("div.stack");

/** Whoever signs in next with a link lands at this address. */
export function returnHere() {
  localStorage.setItem(WANTED, JSON.stringify({ address: location.hash, until: Date.now() + WANTED_FOR }));
}

async function landing(token) {
  if (!NO_PLACE.test(location.hash)) return location.hash;
  const wanted = JSON.parse(localStorage.getItem(WANTED));
  if (wanted?.until > Date.now()) return wanted.address;
  try {
    const [{ role }, inbox] = await Promise.all([checkToken(token), read("inbox.list", { limit: 1 }, token)]);
    return inbox.requests.length || role === "approver" ? "#/inbox" : "#/";
  } catch {
    return "#/";
  }
}

async function enter(token) {
  history.replaceState(null, "", await landing(token));
  localStorage.removeItem(WANTED);
  fill(outcome);
  identity.set(token);
}

/** It never carries on unasked as whoever was signed in before, who may be another person than the link's. */
async function follow(code) {
  history.replaceState(null, "", "#/sign-in");
  fill(outcome, h("p.muted", { role: "status" }, "Signing you in…"));
  try {
    await enter((await redeem(code)).token);
  } catch ({ message, isOutage }) {
    const why = isOutage ? message : "It has been used, or has expired. Ask for a new one, or paste your token.";
    const retry = isOutage && button("", "Try again", () => follow(code));
    fill(outcome, problem({ message: `That link did not sign you in. ${why}` }), retry);
  }
}

export function signInView(code) {
  const field = h("input", { type: "password", autocomplete: "off", required: "", pattern: "[ -~]+" });
  const [token, stay] = [identity.token, h("div.stack")];
  const farewell = identity.farewell ? problem({ message: identity.farewell }) : null;
  if (code) follow(code);
  else if (location.hash !== "#/sign-in") fill(outcome, farewell);
  if (!token && /^#\/(requests|sessions)\/./.test(location.hash)) returnHere();
  const offer = ({ person }) => fill(stay, button("", `Stay signed in as ${person}`, () => enter(token)));
  if (token) checkToken(token).then(offer, () => {});

  async function onsubmit(event) {
    event.preventDefault();
    const typed = field.value.trim();
    try {
      await checkToken(typed);
      await enter(typed);
    } catch ({ message }) {
      fill(outcome, problem({ message }));
      field.select();
    }
  }

  const element = h(
    "form.card.sign-in",
    { onsubmit },
    h("img", { src: "icon.svg", alt: "" }),
    h("h1", "Sign in to Retinue"),
    outcome,
    h("label", "Your token", field),
    h("button.primary", "Sign in"),
    stay,
    h("p.muted", "An operator issues one with ", h("code", "retinue token PERSON"), "."),
    h("p.muted", "On the system's own machine, ", h("code", "retinue console"), " prints a link that signs you in."),
  );
  return { title: "Sign in", element };
}
