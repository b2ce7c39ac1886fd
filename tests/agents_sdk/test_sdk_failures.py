"""An SDK agent's own model, where the provider says more than a status, or reports no usage."""

import pytest

from retinue_worker.llm.requests import ModelError

pytestmark = pytest.mark.xdist_group("agents_sdk")  # The SDKs take seconds to import, so one process does it.

FILTERED = {"status": "incomplete", "incomplete_details": {"reason": "content_filter"}, "output": [], "id": "r"}


@pytest.mark.parametrize(
    ("status", "body", "headers", "said"),
    [
        (429, {"error": {"code": "insufficient_quota"}}, {}, "out of quota"),
        (429, {"error": {"code": "project_spend_limit_exceeded"}}, {}, "out of quota"),
        (400, {"error": {"code": "context_length_exceeded"}}, {}, "larger context"),
        (500, {}, {"x-should-retry": "false"}, "failed to answer"),
        (200, FILTERED, {}, "content policy"),
    ],
)
async def test_what_waiting_cannot_mend_is_not_retryable(status, body, headers, said):
    import agents as sdk
    import httpx2
    from openai import AsyncOpenAI

    from retinue_worker.engines.openai_agents.backends import ModelRequest, OwnModel

    transport = httpx2.MockTransport(lambda _: httpx2.Response(status, json=body, headers=headers))
    async with httpx2.AsyncClient(transport=transport) as http:
        client = AsyncOpenAI(api_key="sk-unused", base_url="http://127.0.0.1/v1", http_client=http, max_retries=0)
        agent = sdk.Agent("a", model=sdk.OpenAIResponsesModel("m", client))
        with pytest.raises(ModelError, match=said) as caught:
            await OwnModel(agent, sdk.RunConfig()).send(ModelRequest(None, [], sdk.ModelSettings(), [], None, []), 99)
    assert not caught.value.retryable


@pytest.mark.parametrize("usage", [None, {"prompt_tokens": 7, "completion_tokens": 1}])
async def test_a_count_that_the_server_did_not_give_is_marked_as_an_estimate(usage):
    """It is a token for each byte. Taken for the server's own, it would have a conversation compacted far too soon."""
    import agents as sdk
    import httpx2
    from openai import AsyncOpenAI

    from retinue_worker.engines.openai_agents.backends import ModelRequest, OwnModel

    body = {"choices": [{"message": {"content": "Hello."}, "finish_reason": "stop"}], "usage": usage}
    async with httpx2.AsyncClient(transport=httpx2.MockTransport(lambda _: httpx2.Response(200, json=body))) as http:
        client = AsyncOpenAI(api_key="sk-unused", base_url="http://127.0.0.1/v1", http_client=http)
        model = OwnModel(sdk.Agent("a", model=sdk.OpenAIChatCompletionsModel("m", client)), sdk.RunConfig())
        answer = await model.send(ModelRequest("Greet.", [], sdk.ModelSettings(), [], None, []), 99)
    assert answer.is_estimate == (usage is None)
