// Give an agent a task, follow its graph, decide its approvals, and print the result.
import { randomUUID } from "node:crypto";
import { createInterface } from "node:readline";
import { connect } from "@nats-io/transport-node";
import { call, publishBrief, watch } from "./retinue.js";

const [agent, task] = process.argv.slice(2);
const { RETINUE_NATS_URL: servers = "nats://127.0.0.1:4222", RETINUE_TOKEN: token } = process.env;
if (!agent || !task || !token) {
  console.error("Usage: RETINUE_TOKEN=... node delegate.js AGENT TASK");
  process.exit(2);
}

const nats = await connect({ servers });
const terminal = createInterface({ input: process.stdin });
const answers = terminal[Symbol.asyncIterator]();
const session = `js-${randomUUID()}`;
const asked = new Set();

async function decideApprovals() {
  const { requests } = await call(nats, "inbox.list", { token, session });
  for (const { id, kind, tool, args, question } of requests) {
    if (kind !== "approval" || asked.has(id)) continue;
    asked.add(id);
    // As JSON, so that text from a model cannot steer the terminal.
    console.error(`Approve ${JSON.stringify({ tool, args, question })}? [y/N]`);
    const decision = (await answers.next()).value === "y" ? "approve" : "reject";
    await call(nats, "inbox.decide", { id, token, decision });
  }
}

try {
  await publishBrief(nats, agent, { task }, session);
  for await (const { seq, value } of watch(nats, session)) {
    const tasks = Object.values(value.tasks);
    console.error(`${seq}: ${tasks.map((t) => `#${t.id} ${t.kind} ${t.state.status}`).join(", ") || "no live task"}`);
    if (tasks.some((t) => t.kind === "approval")) await decideApprovals();
  }
  const ended = await call(nats, "session.get", { session });
  console.log(JSON.stringify(ended));
  process.exitCode = ended.status === "completed" ? 0 : 1;
} finally {
  terminal.close();
  await nats.close();
}
