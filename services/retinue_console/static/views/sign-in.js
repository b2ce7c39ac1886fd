// It leaves the address alone, so a link to a request or a session is followed once the token is accepted.

import { checkToken, identity } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { problem } from "../lib/widgets.js";

export function signInView() {
  const field = h("input", { type: "password", autocomplete: "off", required: "", pattern: "[ -~]+" });
  const outcome = h("div", identity.farewell && problem({ message: identity.farewell }));

  async function onsubmit(event) {
    event.preventDefault();
    const token = field.value.trim();
    try {
      await checkToken(token);
      identity.set(token);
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
    h("label", "Your token", field),
    outcome,
    h("button.primary", "Sign in"),
    h("p.muted", "An operator issues one with ", h("code", "retinue token PERSON"), "."),
    h("p.muted", "On the system's own machine, ", h("code", "retinue console"), " prints a link that signs you in."),
  );
  return { title: "Sign in", element };
}
