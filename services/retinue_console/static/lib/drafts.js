// What a person has typed into a request's card or another form. It outlasts a reload, and ends with the tab.

import { identity } from "./api.js";

/** {values, save, discard}. Storage may be full or switched off, and then the draft lasts only as long as the card. */
export function draftOf(person, request) {
  const key = `retinue.request ${JSON.stringify([person, request])}`;
  const attempt = (work) => {
    try {
      return work();
    } catch {
      return null;
    }
  };
  const values = attempt(() => JSON.parse(sessionStorage.getItem(key))) ?? { form: {} };
  return {
    values,
    save: () => attempt(() => sessionStorage.setItem(key, JSON.stringify(values))),
    discard: () => attempt(() => sessionStorage.removeItem(key)),
  };
}

/** For a form that is on screen before any reply has named the person. The end of their token stands for them. */
export const ownDraft = (form) => draftOf(identity.token.slice(-6), form);
