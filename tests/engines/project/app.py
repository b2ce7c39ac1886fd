"""One job for each engine. Each reads, pays with an approval, delegates, and then does something `last`."""

import pydantic_ai
from agents import Agent, AgentHooks, GuardrailFunctionOutput, function_tool, input_guardrail
from pydantic_ai.capabilities import AbstractCapability, durable_operation

import retinue
from engines.outside import did

app = retinue.App()


@app.tool(effect="read")
async def look(name: str) -> str:
    return did(name)


@app.tool(effect="once", approval=True)
async def pay(name: str) -> str:
    return did(name)


@app.tool(effect="read")
async def read(name: str) -> str:
    return did(name) + " words" * 3333


app.model_agent("reader", "You are reader.", tools=[read])
app.openai_agent(Agent("sdk_reader", instructions="You are reader."), model="default", tools=["read"])


async def work(name):
    return did(name)


@app.agent
async def helper(ctx, brief):
    return await ctx.step(work, "helper")


@app.agent(delegation={"allow": ["helper"]})
async def python(ctx, brief):
    first = await ctx.step(work, "first")
    both = await ctx.join([ctx.call(look, "look"), ctx.call(pay, "pay")])
    await ctx.sleep("7d")
    helped = await ctx.delegate("helper", "Help")
    return [first, *(outcome.result for outcome in both), helped, await ctx.step(work, "last")]


BEST_OF = {"n": 2, "models": ["default", "other"], "judge": "default", "rubric": "Short."}


@app.agent(delegation={"allow": ["candidate"], "best_of": BEST_OF})
async def chooser(ctx, brief):
    return [await ctx.delegate("candidate", "Write"), await ctx.step(work, "last")]


@function_tool
async def transfer(name: str) -> str:
    return did(name)


@input_guardrail
async def screen(ctx, agent, text):
    return GuardrailFunctionOutput(did("guardrail"), tripwire_triggered=False)


class Hooks(AgentHooks):
    async def on_start(self, context, agent):
        context.context["hook"] = did("hook")


closer = Agent("sdk_closer", instructions="You are closer.", model="scripted")
opener = Agent(
    "sdk",
    instructions="You are sdk.",
    model="scripted",
    tools=[transfer],
    handoffs=[closer],
    input_guardrails=[screen],
    hooks=Hooks(),
)
app.openai_agent(closer, model="default", tools=["look"])
app.openai_agent(
    opener,
    model="default",
    context=lambda brief: {},
    tools={"transfer": {"effect": "once", "approval": True}, "look": {}},
    handoffs=["sdk_closer"],
    delegation={"allow": ["helper", "sdk_closer"], "max_children": 2},
)


class Audit(AbstractCapability):
    id = "audit"

    async def before_run(self, ctx):
        await self.note()

    @durable_operation("note")
    async def note(self) -> str:
        return did("hook")


pydantic = pydantic_ai.Agent(name="pydantic", instructions="You are pydantic.", capabilities=[Audit()])


@pydantic.tool_plain(requires_approval=True)
async def charge(name: str) -> str:
    return did(name)


@pydantic.output_validator
async def check(output: str) -> str:
    return f"{output} {did('validator')}"


app.pydantic_agent(
    pydantic, model="default", tools={"charge": {"effect": "once"}, "look": {}}, delegation={"allow": ["helper"]}
)
app.pydantic_agent(
    pydantic_ai.Agent(instructions="You are reader."), "pydantic_reader", model="default", tools=["read"]
)
