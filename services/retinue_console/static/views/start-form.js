// The form that starts one agent or mission. Its draft holds the session's id, so no repeat starts a second one.

import { act } from "../lib/api.js";
import { attachments } from "../lib/attachments.js";
import { fill, h } from "../lib/dom.js";
import { capital, sessionLink } from "../lib/format.js";
import { schemaForm } from "../lib/forms.js";
import { ownDraft } from "../lib/drafts.js";
import { newId } from "../lib/start-again.js";
import { problem } from "../lib/widgets.js";

const NAMED = { type: "object", additionalProperties: { type: "string" } };
const ANY_OBJECT = [{ type: "object" }, { type: "json", title: "JSON" }];
const FILE = { type: "object", properties: { name: {}, media_type: {}, file_id: {} } };
const OPTIONS = {
  labels: { ...NAMED, description: "To find the session by, and to add up spend." },
  priority: { enum: ["low", "normal", "high"], default: "normal", description: "Its share of the workers." },
  context: { anyOf: ANY_OBJECT, description: "Its tools get this, and no model sees it." },
};
const MISFIT = /^The input does not fit the mission's inputSchema: /;
// Which field a refusal is about, by its wording. The first that matches counts.
const SUBJECTS = [
  [/^(The|A|There are \d+) label/, "labels"],
  [/^The context|\$\.context/, "context"],
  [/^The brief's file/, "files"],
  [/^There is no source|^Revision |has no revision/, "evidence"],
];

export function startForm(signal, kind, { name, input_schema: schema }) {
  const draft = ownDraft(`start ${kind} ${name}`);
  const kept = draft.values;
  const form = (part, of, label) =>
    schemaForm(of, undefined, { label, draft: (kept[part] ??= {}), onchange: draft.save });
  const input = kind === "agent" ? briefFields(schema, form, draft) : inputFields(schema, form);
  const options = form("options", { type: "object", properties: OPTIONS });
  const [refusal, submit] = [h("div"), h("button.primary", `Start ${name}`)];

  async function start(event) {
    event.preventDefault();
    if (element.ariaBusy) return;
    fill(refusal);
    let request;
    try {
      request = { [kind]: name, input: input.read(), ...readFolded(options) };
    } catch (error) {
      return fill(refusal, problem(error));
    }
    kept.session ??= newId();
    draft.save();
    element.ariaBusy = true;
    fill(submit, "Starting…");
    try {
      const { session } = await act(kind === "agent" ? "delegate" : "mission.start", {
        ...request,
        session: kept.session,
      });
      draft.discard();
      if (!signal.aborted) location.hash = sessionLink(session);
    } catch (error) {
      fill(refusal, problem({ message: explain(error) }));
    }
    element.ariaBusy = null;
    fill(submit, `Start ${name}`);
  }

  function explain({ code, message, isOutage }) {
    if (isOutage) return `${message} It may have started. Press the button again, and it still starts only once.`;
    if (code === "conflict") {
      const earlier = h("a", { href: sessionLink(kept.session) }, "Open that session");
      delete kept.session;
      draft.save();
      return ["An earlier press did start it, before your changes. ", earlier, ", or press again to start another."];
    }
    const subject = SUBJECTS.find(([wording]) => wording.test(message))?.[1];
    const rest = Object.hasOwn(OPTIONS, subject)
      ? !options.refuse([subject], message) && message
      : input.refuse(message, subject);
    const marked = element.querySelector(".fault:not(:empty)")?.parentNode;
    marked?.closest("details")?.toggleAttribute("open", true);
    marked?.querySelector("input, textarea, select, button")?.focus();
    return `It was not started. ${rest || "Check what is marked above."}`;
  }

  const onkeydown = (event) => event.key === "Enter" && (event.ctrlKey || event.metaKey) && start(event);
  const parts = [
    input.element,
    folded("Labels, priority and context", options, kept.options),
    refusal,
    h("div.actions", submit),
  ];
  const element = h("form.card.padded.stack", { onsubmit: start, onkeydown, novalidate: "" }, parts);
  return element;
}

const folded = (title, { element }, typed) =>
  h("details", { open: Object.keys(typed).length ? "" : null }, h("summary", title), element);

/** A field that is folded away cannot take the focus, so a faulty form is opened, and read again. */
function readFolded(form) {
  try {
    return form.read();
  } catch {
    form.element.closest("details").open = true;
    return form.read();
  }
}

// Each of these two gives {element, read(), refuse(message, subject)}. `refuse` gives what it found no field for.

function briefFields(schema, form, draft) {
  const { task, data, files: _, ...rest } = schema.anyOf.find((one) => one.properties).properties;
  const anything = [...ANY_OBJECT, { type: "string" }];
  const properties = {
    task,
    data: { anyOf: anything, description: "Structured input, which the agent gets beside the task." },
  };
  const main = form("main", { type: "object", properties, required: ["task"] });
  // The API lets one item stand for a list of one, which a form has no need of.
  const lists = Object.entries(rest).map(([key, { anyOf, ...one }]) => [key, { ...one, ...anyOf?.[0] }]);
  const more = form("more", { type: "object", properties: Object.fromEntries(lists) });
  const files = attachments(draft);

  function read() {
    const brief = { ...main.read(), ...readFolded(more) };
    const chosen = files.read();
    return chosen.length ? { ...brief, files: chosen } : brief;
  }

  function refuse(message, subject = /`(\w+)`/.exec(message)?.[1]) {
    const plain = message.replace(/`(\w+)`/g, "the $1").replace(/^./, capital);
    return ![main, more].some((one) => one.refuse([subject], plain)) && message;
  }

  main.element.classList.add("task-first");
  const element = [
    main.element,
    h("div.attach", files.button, files.list),
    folded("Constraints, evidence and more", more, draft.values.more),
  ];
  return { element, read, refuse };
}

function inputFields(schema, form) {
  // A mission declares a file as any object, so each such field offers one.
  const isOpen = ({ type, description, title, ...rules }) => type === "object" && !Object.keys(rules).length;
  const widen = ([key, one]) => [key, isOpen(one) ? { ...one, anyOf: [...ANY_OBJECT, FILE] } : one];
  const properties = schema.properties && Object.fromEntries(Object.entries(schema.properties).map(widen));
  const whole = form("main", { type: "object", ...schema, properties }, "Input");

  function refuse(message) {
    if (!MISFIT.test(message)) return message;
    const isMarked = (one) => {
      const [, path, complaint] = /^(.+?): (.*)/s.exec(one) ?? [];
      return path && whole.refuse(path.split(/\.|(?=\[)/), `${complaint}.`);
    };
    return message
      .replace(MISFIT, "")
      .split("; ")
      .filter((one) => !isMarked(one))
      .join("; ");
  }

  return { element: whole.element, read: whole.read, refuse };
}
