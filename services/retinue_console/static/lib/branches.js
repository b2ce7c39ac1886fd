// From a session's tasks to the rows of its tree. Nothing recurses, as a tree may be of any depth.

/** For each parent (null for the root's): its children that are shown, last first, and a count of all below by state. */
export function branchesOf(live, matches) {
  const branches = new Map();
  // Last first, so a task is met after all below it. One that matches keeps those above it.
  for (const task of [...live.tasks.values()].reverse()) {
    if (!branches.has(task.parent)) branches.set(task.parent, { children: [], states: {} });
    const [above, own] = [branches.get(task.parent), branches.get(task.id)];
    const state = live.stateOf(task);
    for (const [name, count] of [[state, 1], ...Object.entries(own?.states ?? {})]) {
      above.states[name] = (above.states[name] ?? 0) + count;
    }
    if (own?.children.length || matches(task, state)) above.children.push(task);
  }
  return branches;
}

/** In the order shown. A row's `isOpen` is null if it has nothing to open. */
export function rowsOf(branches, isOpen) {
  const [rows, ahead] = [[], []];
  const queue = (tasks, depth) =>
    tasks.forEach((task, back) => ahead.push({ task, depth, place: tasks.length - back, among: tasks.length }));
  queue(branches.get(null)?.children ?? [], 0);
  while (ahead.length) {
    const row = ahead.pop();
    const { children = [], states } = branches.get(row.task.id) ?? {};
    rows.push(Object.assign(row, { states, isOpen: children.length ? isOpen(row.task, states) : null }));
    if (row.isOpen) queue(children, row.depth + 1);
  }
  return rows;
}
