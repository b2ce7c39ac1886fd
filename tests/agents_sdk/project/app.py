"""Agents of the OpenAI Agents SDK, for the tests. A brief's task names the ledger that records side effects."""

import asyncio
import json
import os
import threading
from dataclasses import dataclass, field
from pathlib import Path

from agents import (
    Agent,
    AgentHooks,
    GuardrailFunctionOutput,
    ModelSettings,
    OpenAIChatCompletionsModel,
    RunContextWrapper,
    Runner,
    ToolGuardrailFunctionOutput,
    function_tool,
    handoff,
    input_guardrail,
    tool_input_guardrail,
    tool_output_guardrail,
)
from agents.extensions.handoff_filters import remove_all_tools
from openai import AsyncOpenAI
from pydantic import BaseModel

import retinue

app = retinue.App()


class Seat(BaseModel):
    row: int


class Ticket(BaseModel):
    ticket: list[str]


@dataclass
class Desk:
    ledger: str
    seat: Seat | None = None
    topic: str = ""
    lock: object = field(default_factory=threading.Lock)  # Has no JSON form.

    def write(self, value):
        with self.lock, (Path(os.environ["LEDGER"]) / self.ledger).open("a") as file:
            file.write(json.dumps(value) + "\n")
        return value


def register(agent, **fields):
    return app.openai_agent(agent, context=lambda brief: Desk(brief.task), **fields)


def agent(name, **options):
    return Agent(name, **{"instructions": f"You are {name}.", "model": "scripted"} | options)


def chat_model(api_key=None):
    client = AsyncOpenAI(api_key=api_key, base_url=os.environ["OPENAI_BASE_URL"])
    return OpenAIChatCompletionsModel("scripted-chat", client)


@function_tool
def lookup(key: str, suffix: str = "") -> dict:
    """Look a key up."""
    if key == "broken":
        raise KeyError(key)
    if key == "long":
        return {"found": key * 50_000}
    return json.loads(key) if key.startswith("{") else {"found": key + suffix}


@function_tool
def send(ctx: RunContextWrapper[Desk]) -> str:
    return ctx.context.write("sent")


@function_tool
async def hang(ctx: RunContextWrapper[Desk]) -> str:
    ctx.context.write("began")
    await asyncio.Event().wait()


@function_tool(needs_approval=True)
def refund(ctx: RunContextWrapper[Desk], amount: int) -> int:
    return ctx.context.write(amount)


async def is_large(ctx, args, call_id):
    return args["amount"] >= 100


@function_tool(needs_approval=is_large)
def credit(ctx: RunContextWrapper[Desk], amount: int) -> int:
    return ctx.context.write(amount)


@function_tool
def erase(ctx: RunContextWrapper[Desk]) -> None:
    ctx.context.write("erased")


@function_tool(failure_error_function=None)
def explode() -> None:
    raise ValueError("no fuse")


@tool_input_guardrail
async def no_first_row(data):
    await asyncio.sleep(0.05)  # Lets the turn's other calls get ahead.
    if json.loads(data.context.tool_arguments)["row"] == 1:
        return ToolGuardrailFunctionOutput.reject_content("Row 1 is for the crew.")
    return ToolGuardrailFunctionOutput.allow()


@tool_output_guardrail
def no_unlucky_row(data):
    if data.output.row == 13:
        return ToolGuardrailFunctionOutput.raise_exception("unlucky")
    return ToolGuardrailFunctionOutput.allow()


@function_tool(tool_input_guardrails=[no_first_row], tool_output_guardrails=[no_unlucky_row])
def book(ctx: RunContextWrapper[Desk], row: int) -> Seat:
    ctx.context.seat = Seat(row=row)
    return ctx.context.seat


@function_tool
def read_seat(ctx: RunContextWrapper[Desk]) -> int:
    return ctx.context.seat.row


@function_tool
async def consult() -> str:
    return (await Runner.run(screener, "Anything")).final_output


screener = agent("screener")
translate = agent("translator").as_tool("translate", "Translate a text.")
solo = agent("solo", tools=[lookup, send, hang, refund, credit, erase, explode, book, read_seat, consult, translate])
register(solo, tools={"lookup": {"effect": "read"}})
register(agent("chatty", model=chat_model(), tools=[lookup], model_settings=ModelSettings(temperature=0.25)))
register(agent("locked-out", model=chat_model("sk-wrong-9876543210")))
register(agent("ported", tools=[lookup], output_type=Ticket), model="claude")
register(agent("asking", tools=[send]), limits={"max_requests": 1, "on_exceed": "ask"})
register(agent("frugal", tools=[lookup]), limits={"max_output_tokens": 100})
register(agent("priced", model="gpt-4o", tools=[lookup]), limits={"max_cost_usd": 0.05})
register(agent("few-tools", tools=[lookup]), limits={"max_tool_calls": 2})
register(agent("helper"), colleagues={"ask": ["parent"]})
register(agent("lead", tools=[lookup]), delegation={"allow": ["helper"]}, tools=["ask_user", "board_post"])
register(agent("writer"))
best_of = {"n": 2, "models": ["default", "claude"], "judge": "referee", "rubric": "Short."}
register(agent("referee"))
register(agent("editor"), delegation={"allow": ["writer"], "best_of": best_of})


@input_guardrail
async def on_topic(ctx, agent, text):
    verdict = (await Runner.run(screener, text)).final_output
    ctx.context.topic = ctx.context.write(verdict)
    return GuardrailFunctionOutput(verdict, tripwire_triggered=verdict == "homework")


class Audit(AgentHooks):
    async def on_start(self, context, agent):
        context.context.write(f"started {agent is guarded}")


def briefing(ctx, agent):
    return f"You are guarded. Topic {ctx.context.topic}, row {ctx.context.seat and ctx.context.seat.row}."


guarded = agent(
    "guarded", instructions=briefing, tools=[send, book, refund], input_guardrails=[on_topic], hooks=Audit()
)
register(guarded)


def on_transfer(ctx):
    ctx.context.write("transferred")


def decline(ctx):
    raise PermissionError("closed today")


billing, legal, stranger = agent("billing", tools=[refund, erase]), agent("legal"), agent("stranger")
front = agent("front", tools=[lookup], output_type=Ticket)
register(front, handoffs=["billing", "legal"], delegation={"allow": ["billing", "legal"], "max_children": 1})
front.handoffs = [
    handoff(billing, on_handoff=on_transfer),
    handoff(legal, input_filter=remove_all_tools),
    handoff(legal, tool_name_override="appeal", on_handoff=decline, failure_error_function=lambda _, e: f"No: {e}"),
    stranger,
]
register(billing)
register(legal)

ping, pong = agent("ping"), agent("pong")
ping.handoffs, pong.handoffs = [handoff(pong, on_handoff=on_transfer)], [handoff(ping, on_handoff=on_transfer)]
register(ping, handoffs=["pong"], delegation={"allow": ["pong"], "max_depth": 3})
register(pong, handoffs=["ping"], delegation={"allow": ["ping"], "max_depth": 3})


@app.agent
async def coder(ctx, brief):
    tried = [ctx.call("lookup", key="k"), ctx.call("credit", amount=500), ctx.call("book", row=1)]
    return [outcome.result or outcome.error.code for outcome in await ctx.join(tried)]
