// The files of a brief. Each is stored as soon as it is chosen, so a draft needs only their references.

import { upload } from "./api.js";
import { fill, h, icon } from "./dom.js";
import { button } from "./widgets.js";

const MOST_BYTES = 20 * 2 ** 20;
const MOST_FILES = 64;

/** It keeps them in the draft's `files`. `read` throws while one is on its way, or has failed. */
export function attachments(draft) {
  const picker = h("input", {
    type: "file",
    multiple: "",
    hidden: "",
    onchange: () => (add(picker.files), (picker.value = "")),
  });
  const [choose, list] = [button("", "Attach files", () => picker.click()), h("ul.files", { "aria-live": "polite" })];
  const files = new Set((draft.values.files ?? []).map((stored) => ({ name: stored.name, stored })));
  const stored = () => [...files].flatMap((one) => one.stored ?? []);

  function changed() {
    const hadFocus = list.contains(document.activeElement);
    draft.values.files = stored();
    draft.save();
    draw();
    if (hadFocus) choose.focus();
  }

  async function send(one) {
    one.trouble = null;
    changed();
    await upload(one.file).then(
      (reference) => (one.stored = reference),
      (error) => (one.trouble = error.message),
    );
    if (files.has(one)) changed();
  }

  function add(chosen) {
    for (const file of chosen) {
      const tooMany = files.size >= MOST_FILES && `There can be ${MOST_FILES} files at most.`;
      const trouble = tooMany || (file.size > MOST_BYTES && "A file can have 20 MiB at most.");
      const one = trouble ? { name: file.name, trouble } : { name: file.name, file };
      files.add(one);
      if (trouble) draw();
      else send(one);
    }
  }

  function chip(one) {
    const remove = button("quiet", icon("close"), () => (files.delete(one), changed()));
    remove.ariaLabel = `Remove ${one.name}`;
    const state = one.trouble ? ` was not stored. ${one.trouble}` : !one.stored && " is on its way…";
    const again = one.trouble && one.file && button("quiet", "Try again", () => send(one));
    return h(one.trouble ? "li.bad" : "li", h("span", one.name, state), again, remove);
  }

  function read() {
    const unready = [...files].find((one) => !one.stored);
    if (unready)
      throw new Error(
        unready.trouble ? `Remove ${unready.name}, which was not stored.` : `Wait until ${unready.name} is stored.`,
      );
    return stored();
  }

  function drop(references) {
    for (const one of files) if (references.some((sent) => sent.file_id === one.stored?.file_id)) files.delete(one);
    changed();
  }

  const draw = () => fill(list, [...files].map(chip));
  draw();
  return { button: [choose, picker], list, add, read, drop };
}
