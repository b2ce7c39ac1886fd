"""The same two agents on each engine that a model drives, and ways to read what the model was sent."""

import sys

import pytest

TOOLS = """
import asyncio
gate, ran = asyncio.Event(), []

async def look(what: str) -> str:
    return f"found {what}"

async def dig(what: str) -> str:
    ran.append(what)
    await gate.wait()
    return f"dug {what}"
"""
ON_THE_MODEL_LOOP = """
tools = [app.tool(effect="read")(look), app.tool(effect="once")(dig)]
app.model_agent("desk", "You are desk.", tools=tools, handoffs=["billing"], delegation={"allow": ["billing"]})
app.model_agent("billing", "You are billing.")
"""
ON_THE_SDK = """
import agents, openai
own = agents.OpenAIResponsesModel("scripted", openai.AsyncOpenAI(base_url="{url}/v1", api_key="unused"))
billing = agents.Agent("billing", instructions="You are billing.", model=own)
tools = [agents.function_tool(look), agents.function_tool(dig)]
desk = agents.Agent("desk", instructions="You are desk.", model=own, tools=tools, handoffs=[billing])
app.openai_agent(billing, {fields})
app.openai_agent(desk, handoffs=["billing"], delegation={{"allow": ["billing"]}}, {fields})
"""
ON_PYDANTIC_AI = """
import pydantic_ai
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider
own = OpenAIChatModel("scripted", provider=OpenAIProvider(base_url="{url}/v1", api_key="unused"))
app.pydantic_agent(pydantic_ai.Agent(own, name="billing", instructions="You are billing."), {fields})
app.pydantic_agent(pydantic_ai.Agent(own, name="desk", system_prompt="You are desk.", tools=[look, dig]), {fields})
"""
ENGINES = [
    "model",
    pytest.param("sdk", marks=pytest.mark.xdist_group("agents_sdk")),
    pytest.param("sdk on its own model", marks=pytest.mark.xdist_group("agents_sdk")),
    pytest.param("pydantic-ai", marks=pytest.mark.slow),
    "pydantic-ai on its own model",
]


def code_for(engine, server):
    fields = 'model="default"' * (not engine.endswith("own model"))
    library = ON_THE_SDK if engine.startswith("sdk") else ON_PYDANTIC_AI
    return TOOLS + (ON_THE_MODEL_LOOP if engine == "model" else library.format(url=server.url, fields=fields))


def app():
    return sys.modules["app"]


def said(request):
    """Each message after the instructions, as its role and its text. A call is its tool's name."""
    lines = []
    for item in request.body.get("messages") or request.body["input"]:
        content = item.get("content") or item.get("output") or ""
        text = content if isinstance(content, str) else "".join(part["text"] for part in content)
        role = "tool" if item.get("type") == "function_call_output" else item.get("role")
        lines += [f"{role}: {text}"] if text and role not in ("system", "developer") else []
        called = (
            [item] if item.get("type") == "function_call" else [c["function"] for c in item.get("tool_calls") or ()]
        )
        lines += [f"call: {call['name']}" for call in called]
    return lines
