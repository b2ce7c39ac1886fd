"""An SDK agent on its own model, whose conversation outgrows the window."""

import json

import pytest

from model_agents.test_compaction import CUT, is_summary, reading
from model_agents.worlds import world_of
from retinue.testing import ScriptedModelServer
from support.scripts import calls, who

pytestmark = pytest.mark.xdist_group("agents_sdk")

APP = """
import agents, openai
from agents.extensions.handoff_filters import remove_all_tools

model = agents.{model}("scripted", openai.AsyncOpenAI(base_url="{url}/v1", api_key="unused"))

@agents.function_tool
def read(page: int, size: int, filler: str) -> str:
    return f"<start {{page}}> {{filler * (size // len(filler))}} <end {{page}}>"

closer = agents.Agent("closer", instructions="You are closer.", model=model)
handoff = agents.handoff(closer, input_filter=remove_all_tools)
reader = agents.Agent("reader", instructions="You are reader.", model=model, tools=[read], handoffs=[handoff])
app.openai_agent(closer)
app.openai_agent(reader, handoffs=["closer"], delegation={{"allow": ["closer"]}})
"""


@pytest.fixture
def server():
    with ScriptedModelServer(context_bytes=32_000) as running:
        yield running


@pytest.mark.parametrize("model", ["OpenAIResponsesModel", "OpenAIChatCompletionsModel"])
async def test_its_own_model_summarises(server, tmp_path, model):
    server.script = reading([10_000], [60_000], [10_000] * 4, [10_000], [10_000])
    async with world_of(tmp_path, server, APP.format(model=model, url=server.url)) as world:
        assert json.loads(await world.result(await world.delegate("reader", "Read."))) == list(range(8))
    assert any(CUT in json.dumps(request.body) for request in server.requests)
    assert all("Read." in request.user_text for request in server.requests)


async def test_no_summary_brings_back_what_a_filter_took_out(server, tmp_path):
    script = reading(*[[10_000]] * 4)

    def handing_off(request):
        if who(request) == "closer":
            return request.user_text
        reply = script(request)
        return calls(("transfer_to_closer", {})) if isinstance(reply, str) and not is_summary(request) else reply

    server.script = handing_off
    async with world_of(tmp_path, server, APP.format(model="OpenAIResponsesModel", url=server.url)) as world:
        assert await world.result(await world.delegate("reader", "Read.")) == "Read."
    assert any(map(is_summary, server.requests))
