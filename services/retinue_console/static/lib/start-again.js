// A retry or a fork that starts once, however often it is asked for before a reply gets through.

import { act, Refusal } from "./api.js";
import { sessionLink } from "./format.js";

export const newId = () => `r${crypto.getRandomValues(new BigUint64Array(1))[0].toString(16).padStart(16, "0")}`;

/** Opens the new session, unless the view has been left. Its id outlasts a reload, since a lost reply invites one. */
export async function startAgain(signal, verb, fields) {
  const key = `retinue.${verb} ${JSON.stringify(fields)}`;
  sessionStorage.setItem(key, sessionStorage.getItem(key) ?? newId());
  try {
    const { session } = await act(verb, { ...fields, new_session: sessionStorage.getItem(key) });
    if (signal.aborted) return; // Nobody has seen the reply, so it too counts as lost.
    sessionStorage.removeItem(key);
    location.hash = sessionLink(session);
  } catch (error) {
    const message = `${error.message} It may have started. Press again to make sure: it starts only once.`;
    throw error.isOutage ? new Refusal({ code: error.code, message }) : error;
  }
}
