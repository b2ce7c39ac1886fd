// The states that a task is shown in, in the order of a tally, with the words for each.

export const STATES = {
  completed: "completed",
  reused: "reused",
  failed: "failed",
  faulted: "faulted",
  orphaned: "orphaned",
  refused: "refused",
  blocked: "blocked",
  aborted: "aborted",
  aborting: "aborting",
  running: "running",
  person: "needs a person",
  paused: "paused",
  limit: "over a limit",
  turn: "awaiting its turn",
  signal: "awaiting a signal",
  retry: "awaiting a retry",
  timer: "sleeping",
  worker: "awaiting a worker",
  pending: "pending",
  completing: "finishing",
  waiting: "waiting",
};

/** A failure goes by its cause, unless that is just any exception. */
export const wordsFor = (state, { error }) =>
  state === "failed" && error && error.code !== "exception" ? error.code.replaceAll("_", " ") : STATES[state];
