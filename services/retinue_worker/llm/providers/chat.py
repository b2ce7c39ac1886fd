"""Chat Completions. pydantic-ai maps the messages and the reply, and this stands between it and the server.

It reads the reply liberally, and gives the server back whatever reasoning it attached. For a compatible server OpenAI's
SDK is left out altogether, since it takes more CPU than all the rest of a turn.
"""

from typing import Any

import httpx2
import msgspec
from openai import NotGiven, Omit
from openai.types.chat import ChatCompletion
from pydantic_ai.messages import ModelResponse
from pydantic_ai.models import get_user_agent
from pydantic_ai.models.openai import LenientChatCompletion, OpenAIChatModel
from pydantic_ai.usage import RequestUsage

from retinue_proto.catalog import Model
from retinue_proto.providers import COMPATIBLE
from retinue_worker.llm import completions
from retinue_worker.llm.providers.connections import Connections, Exchange, current

_UNSET = (Omit, NotGiven)


class Chat:
    """Making one patches `sdk`, so that its requests go through this object."""

    def __init__(self, sdk: OpenAIChatModel, model: Model, key: str, http: Connections) -> None:
        self._client, self._http, self._is_direct = sdk.client, http, model.provider == COMPATIBLE
        self._limit_name: str | None = None  # Once the server has refused the other.
        self._url = sdk.client.base_url.join("chat/completions")
        self._headers = http.headers.copy()
        self._headers.update(
            {"Accept": "application/json", "Content-Type": "application/json", "User-Agent": get_user_agent()}
        )
        if key:
            self._headers["Authorization"] = f"Bearer {key}"
        # Otherwise the library knows how this provider wants its reasoning back, or that it refuses it.
        sends_back = sdk.profile.get("openai_chat_send_back_thinking_parts", "auto")
        self._attaches = sends_back == "auto" and model.provider != "openrouter"
        self._has_own_reply = type(sdk).validate_completion is not OpenAIChatModel.validate_completion
        self._map_reply = sdk._map_model_response
        sdk.client.chat.completions.create = self._create  # type: ignore[method-assign,assignment]
        sdk._map_model_response = self._with_attachments  # type: ignore[method-assign]
        sdk._map_usage = _usage  # type: ignore[method-assign]
        if not self._has_own_reply:
            sdk.validate_completion = lambda response: response  # type: ignore[method-assign,assignment,return-value]

    def learns_from(self, exchange: Exchange, said: str) -> bool:
        """Whether the server wants the limit on output under its other name, as it will now be sent."""
        if not (exchange.limit_name and completions.refuses_limit_name(said)):
            return False
        self._limit_name = completions.OTHER_LIMIT_NAME[exchange.limit_name]
        return True

    async def _create(
        self, *, extra_body: dict[str, Any] | None = None, extra_headers: Any = None, timeout: Any = None, **fields: Any
    ) -> ChatCompletion:
        """Stands in for the SDK's `create`. The timeout is set around it."""
        exchange = current.get()
        body = {name: value for name, value in fields.items() if type(value) not in _UNSET} | (extra_body or {})
        given = next(name for name in completions.OTHER_LIMIT_NAME if name in body)
        exchange.limit_name = self._limit_name or given
        body[exchange.limit_name] = body.pop(given)
        if self._is_direct:
            body["messages"] = exchange.window.whole(body["messages"], _encoded)
            request = httpx2.Request("POST", self._url, headers=self._headers, content=msgspec.json.encode(body))
            response = (await self._http.send(request)).raise_for_status()
        else:
            response = await self._client.post(
                "/chat/completions", cast_to=httpx2.Response, body=body, options={"headers": extra_headers or {}}
            )
        reply = completions.tidy(completions.parse(response.content))
        message = reply["choices"][0]["message"]
        if self._attaches:
            mapped = (f for f in ("reasoning", "reasoning_content") if message.get(f) and isinstance(message[f], str))
            exchange.attached = completions.attachments(message, but=next(mapped, ""))
        for field in ("reasoning", "reasoning_content"):
            if not isinstance(message.get(field), str):
                message.pop(field, None)
        if self._has_own_reply:  # OpenRouter's class insists on the name of the upstream provider.
            reply["provider"] = reply.get("provider") or ""
            return ChatCompletion.construct(**reply)
        return LenientChatCompletion.model_validate(reply)

    def _with_attachments(self, message: ModelResponse) -> Any:
        mapped: Any = self._map_reply(message)
        if mapped and message.provider_details:
            completions.attach(mapped, message.provider_details)
        return mapped


def _usage(response: ChatCompletion) -> RequestUsage:
    """A tidy reply spells it one way, so the library need not search its list of providers for theirs."""
    if (usage := response.usage) is None or (cache := usage.prompt_tokens_details) is None:
        return RequestUsage()
    return RequestUsage(
        input_tokens=usage.prompt_tokens,
        output_tokens=usage.completion_tokens,
        cache_read_tokens=cache.cached_tokens or 0,
        cache_write_tokens=cache.cache_write_tokens or 0,
    )


def _encoded(message: object) -> msgspec.Raw:
    return msgspec.Raw(msgspec.json.encode(message))
