"""What goes wrong with providers: each fault is one request and one clear error."""

import asyncio
import email.utils
import json
import logging
import threading
import time
import traceback

import pytest
from msgspec.structs import replace

from retinue.testing import ScriptedFailure, ScriptedModelServer
from retinue_proto.conversation import UserMessage
from retinue_worker.llm.requests import ModelError, Prompt

pytestmark = pytest.mark.xdist_group("models")  # The SDKs take seconds to import, so one process does it.

PROMPT = Prompt("", [UserMessage(("Hello",))])


async def failure(providers, model):
    with pytest.raises(ModelError) as caught:
        await providers.ask(model, PROMPT, 99)
    assert (caught.value.__cause__, caught.value.__context__) == (None, None)
    return caught.value


@pytest.mark.parametrize(
    ("status", "code", "fix"),
    [
        (400, "model_request", "retinue.yaml"),
        (401, "model_auth", "key"),
        (402, "model_request", "credit"),
        (404, "model_request", "`model`"),
        (409, "model_unavailable", "again"),
        (408, "model_unavailable", "again"),
        (413, "model_request", "larger context"),
        (429, "model_rate_limit", "fewer jobs"),
        (500, "model_unavailable", "again"),
        (529, "model_unavailable", "again"),
    ],
)
async def test_a_status_has_a_code_and_a_fix(providers, server, model, status, code, fix):
    server.script = [ScriptedFailure(status, "Its own words")]
    error = await failure(providers, model)
    assert (error.code, error.retryable) == (code, code in ("model_rate_limit", "model_unavailable"))
    assert fix in error.message and f"HTTP {status}: Its own words" in error.message
    assert len(server.requests) == 1


async def test_a_redirect_is_not_followed(providers, server, model, canned):
    canned.answer("", 307, {"Location": f"{server.url}/v1/messages"})
    error = await failure(providers, canned.serving(model))
    assert (error.code, len(canned.bodies), server.requests) == ("model_request", 1, [])
    assert "redirected" in error.message


async def test_retry_after_is_read_in_every_form(providers, server, model, canned):
    date = email.utils.formatdate(time.time() + 3600, usegmt=True)
    for header, seconds in [(7, 7), (0.25, 0.25), (date, pytest.approx(3600, abs=200)), ("soon", None), ("inf", None)]:
        server.script = [ScriptedFailure(429, retry_after=header)]
        assert (await failure(providers, model)).retry_after == seconds
    canned.answer("{}", 429, {"retry-after-ms": "1500"})
    assert (await failure(providers, canned.serving(model))).retry_after == 1.5


@pytest.mark.parametrize(
    ("provider", "status", "error", "said"),
    [
        ("openai", 429, {"code": "insufficient_quota", "type": "insufficient_quota", "message": "No"}, "out of quota"),
        ("openai", 429, {"code": "rate_limit_exceeded", "message": "Request too large for m on TPM"}, "one request"),
        ("anthropic", 400, {"type": "invalid_request_error", "message": "Your credit balance is too low"}, "quota"),
        ("openai-compatible", 400, {"code": "context_length_exceeded", "message": "No"}, "so long"),
        ("anthropic", 400, {"type": "invalid_request_error", "message": "prompt is too long: 9 tokens > 8"}, "so long"),
    ],
)
async def test_what_waiting_cannot_mend_is_not_retryable(providers, model, canned, status, error, said):
    canned.answer(json.dumps({"type": "error", "error": error}), status)
    raised = await failure(providers, canned.serving(model))
    assert (raised.code, raised.retryable) == ("model_request", False)
    assert said in raised.message


@pytest.mark.parametrize(("status", "advice"), [(500, "false"), (429, "false"), (400, "true")])
async def test_a_providers_own_advice_on_retrying_wins(providers, model, canned, status, advice):
    canned.answer("{}", status, {"X-Should-Retry": advice})
    assert (await failure(providers, canned.serving(model))).retryable is (advice == "true")


@pytest.mark.parametrize("body", ["", "<html>Hi</html>", "{}", "[1]", "null", '{"choices": [], "output": 3}'])
@pytest.mark.parametrize("kind", ["application/json", "text/event-stream"])
async def test_a_garbage_body_is_retryable(providers, model, canned, body, kind):
    canned.answer(body, headers={"Content-Type": kind})
    error = await failure(providers, canned.serving(model))
    assert (error.code, error.retryable, len(canned.bodies)) == ("model_unavailable", True, 1)


@pytest.mark.parametrize("provider", ["anthropic"])
@pytest.mark.parametrize(
    ("stop_reason", "code", "said"),
    [
        (None, "model_unavailable", "stopped early"),
        ("pause_turn", "model_unavailable", "stopped early"),
        ("refusal", "model_request", "content policy"),
        ("model_context_window_exceeded", "model_request", "larger context"),
    ],
)
async def test_a_stream_that_stops_short_is_no_answer_and_keeps_its_usage(
    providers, model, canned, stop_reason, code, said
):
    canned.stream([{"type": "text", "text": "Half"}], stop_reason)
    error = await failure(providers, canned.serving(model))
    assert (error.code, error.usage.input_tokens, said in error.message, len(canned.bodies)) == (code, 10, True, 1)


@pytest.mark.parametrize("provider", ["anthropic"])
async def test_an_overload_inside_a_stream_is_retryable(providers, model, canned):
    event = {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}
    canned.answer(f"event: error\ndata: {json.dumps(event)}\n\n", headers={"Content-Type": "text/event-stream"})
    error = await failure(providers, canned.serving(model))
    assert (error.retryable, "Overloaded" in error.message) == (True, True)


@pytest.mark.parametrize(
    ("provider", "fields", "code", "said"),
    [
        ("openai", {"status": "cancelled"}, "model_unavailable", "stopped early"),
        ("openai", {"status": "failed", "error": {"code": "server_error", "message": "Oh"}}, "model_unavailable", "Oh"),
        (
            "openai",
            {"status": "incomplete", "incomplete_details": {"reason": "content_filter"}},
            "model_request",
            "policy",
        ),
        ("openai-compatible", {"finish_reason": "error"}, "model_unavailable", "incomplete"),
        ("openai-compatible", {"finish_reason": "content_filter"}, "model_request", "policy"),
        ("openai-compatible", {"message": {"role": "assistant", "refusal": "Not that"}}, "model_request", "Not that"),
    ],
)
@pytest.mark.parametrize("wire", ["streamed", "whole"])
async def test_a_200_that_was_not_finished_is_no_answer(providers, model, canned, fields, code, said):
    choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": "Half"}} | fields
    body = (
        {"output": [], **fields} if model.provider == "openai" else {"object": "chat.completion", "choices": [choice]}
    )
    canned.answer(json.dumps({"id": "1", "model": "m", "created": 1, **body}))
    error = await failure(providers, canned.serving(model))
    assert (error.code, said in error.message) == (code, True), error.message


async def test_a_server_that_is_down_is_retryable(providers, provider, model_at):
    with ScriptedModelServer() as gone:
        model = model_at(gone, provider)
    error = await failure(providers, model)
    assert (error.code, error.retryable) == ("model_unavailable", True)
    assert "could not be reached" in error.message and model.base_url in error.message


@pytest.mark.parametrize("wire", ["streamed", "whole"])
async def test_a_request_times_out_or_is_cancelled(providers, server, model):
    release = threading.Event()
    server.script = lambda _: str(release.wait())
    asking = asyncio.create_task(providers.ask(model, PROMPT, 99))
    while not server.requests:
        await asyncio.sleep(0.01)
    asking.cancel()
    with pytest.raises(asyncio.CancelledError):
        await asking
    error = await failure(providers, replace(model, timeout=0.05))
    release.set()
    assert error.retryable and "within 0.05 s" in error.message


@pytest.mark.parametrize("key", [None, " ", "two\nlines", "nøkkel"])
async def test_a_missing_key_is_found_before_any_request(providers, server, model, monkeypatch, key):
    variable = {"openai": "OPENAI_API_KEY", "anthropic": "ANTHROPIC_API_KEY"}.get(model.provider)
    monkeypatch.delenv(variable or "MINE", raising=False)
    if key:
        monkeypatch.setenv(variable or "MINE", key)
    with pytest.raises(ModelError, match=variable or "MINE") as caught:
        await providers.endpoint(replace(model, api_key_env=None if variable else "MINE"))
    assert (caught.value.code, caught.value.retryable, server.requests) == ("model_auth", False, [])


@pytest.mark.parametrize("key", ["q7z", 'sk-"odd\\/key', "sk-" + "long" * 900], ids=["short", "odd", "long"])
async def test_an_echoed_key_is_in_no_error_or_log(providers, server, model, canned, monkeypatch, caplog, key):
    caplog.set_level(logging.INFO)
    monkeypatch.setenv("PLAIN_NAME", key + "\n")
    model, server.api_key = replace(model, api_key_env="PLAIN_NAME"), "another"
    errors = [await failure(providers, model)]
    assert (errors[0].code, server.requests[0].api_key) == ("model_auth", key)
    assert "Incorrect API key: [PLAIN_NAME]" in errors[0].message
    for status in (200, 500):
        canned.answer(json.dumps({"choices": f"{'x' * 9} {key}", "detail": [key]}), status)
        errors.append(await failure(providers, canned.serving(model)))
    told = caplog.text + "".join(line for error in errors for line in traceback.format_exception(error))
    assert key[:8] not in told and "longlong" not in told and "odd" not in told


async def test_a_compatible_server_gets_nothing_that_is_meant_for_openai(
    providers, server, model_at, canned, monkeypatch
):
    for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", "for-openai")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "Authorization: for-openai\nX-Gateway: for-openai")
    canned.answer("{}", 401)
    error = await failure(providers, canned.serving(model_at(server)))
    assert "for-openai" not in str(canned.headers) and "Authorization" not in canned.headers
    assert "`api_key_env`" in error.message
