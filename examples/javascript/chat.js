// Talk with an agent in a thread: each line of standard input is a turn, and the reply is printed as it is written.
import { randomUUID } from "node:crypto";
import { createInterface } from "node:readline";
import { connect } from "@nats-io/transport-node";
import { takeTurn } from "./retinue.js";

const [agent, thread] = process.argv.slice(2);
if (!agent || !thread) {
  console.error("Usage: node chat.js AGENT THREAD");
  process.exit(2);
}

// Text from a model must not steer the terminal.
const harmless = (text) => text.replace(/[^\P{Cc}\n\t]|\p{Bidi_Control}/gu, "\ufffd");

const nats = await connect({ servers: process.env.RETINUE_NATS_URL ?? "nats://127.0.0.1:4222" });
try {
  for await (const line of createInterface({ input: process.stdin })) {
    if (!line.trim()) continue;
    let shown = "";
    // A web page would replace its text. A terminal can only say that it has changed.
    const { error } = await takeTurn(nats, agent, thread, line, `js-${randomUUID()}`, (text) => {
      process.stdout.write(harmless(text.startsWith(shown) ? text.slice(shown.length) : `\n[withdrawn]\n${text}`));
      shown = text;
    });
    if (shown) console.log();
    if (error) console.error(harmless(`${error.code}: ${error.message}`));
  }
} finally {
  await nats.close();
}
