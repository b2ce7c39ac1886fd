"""Chat Completions for a compatible server. pydantic-ai maps the messages and the reply, and this sends them.

OpenAI's SDK is left out of it. It would add the account and headers that OPENAI_* variables name, which are for OpenAI
alone, and it takes more CPU than all the rest of a turn.
"""

import json
from contextlib import suppress
from typing import Any

import httpx2
import msgspec
from openai import APIStatusError, AsyncOpenAI, NotGiven, Omit
from openai.types.chat import ChatCompletion
from pydantic import ValidationError
from pydantic_ai.models import get_user_agent
from pydantic_ai.models.openai import LenientChatCompletion, OpenAIChatModel
from pydantic_ai.profiles.openai import OpenAIModelProfile
from pydantic_ai.providers.openai import OpenAIProvider

from retinue_proto.catalog import Model
from retinue_worker.llm.providers import window
from retinue_worker.llm.providers.connections import Connections

_UNSET = (Omit, NotGiven)


class ChatModel(OpenAIChatModel):
    def __init__(self, model: Model, key: str, http: Connections) -> None:
        client = AsyncOpenAI(api_key="unused", base_url=model.base_url, http_client=http, max_retries=0)
        client.chat.completions.create = self._create  # type: ignore[method-assign,assignment]
        profile = OpenAIModelProfile(
            json_schema_transformer=None,
            openai_chat_supports_max_completion_tokens=False,  # Ollama obeys only `max_tokens`.
            openai_supports_strict_tool_definition=False,
            openai_chat_function_tools_require_reasoning_off=False,
        )
        super().__init__(model.model, provider=OpenAIProvider(openai_client=client), profile=profile)
        path, mark, query = httpx2.URL(str(model.base_url)).raw_path.partition(b"?")
        self._url = client.base_url.copy_with(raw_path=path.rstrip(b"/") + b"/chat/completions" + mark + query)
        self._http, self._headers = http, http.headers.copy()
        self._headers.update(
            {"Accept": "application/json", "Content-Type": "application/json", "User-Agent": get_user_agent()}
        )
        if key:
            self._headers["Authorization"] = f"Bearer {key}"

    def validate_completion(self, response: ChatCompletion) -> LenientChatCompletion:
        if isinstance(response, LenientChatCompletion):
            return response
        for choice in response.choices or ():
            for call in choice.message.tool_calls or ():
                call.id = call.id or ""  # Some servers give none. `Providers.ask` fills it in.
        return super().validate_completion(response)

    async def _create(
        self, *, extra_body: dict[str, Any] | None = None, extra_headers: Any = None, timeout: Any = None, **fields: Any
    ) -> object:
        """Stands in for the SDK's `create`. Headers and timeouts are set here, and never through the library."""
        body = {name: value for name, value in fields.items() if type(value) not in _UNSET} | (extra_body or {})
        body["messages"] = window.current.get().whole(body["messages"], _encoded)
        request = httpx2.Request("POST", self._url, headers=self._headers, content=msgspec.json.encode(body))
        response = await self._http.send(request)
        if not response.is_success:
            raise _status_error(response)
        with suppress(ValidationError):
            return LenientChatCompletion.model_validate_json(response.content)
        # The library repairs what it can of such a body, if it comes unchecked, as from the SDK.
        return ChatCompletion.construct(**given) if isinstance(given := response.json(), dict) else given


def _encoded(message: object) -> msgspec.Raw:
    return msgspec.Raw(msgspec.json.encode(message))


def _status_error(response: httpx2.Response) -> APIStatusError:
    said: Any = response.text.strip()
    with suppress(ValueError, RecursionError):
        said = json.loads(said)
    error = said.get("error", said) if isinstance(said, dict) else said
    words = error.get("message") if isinstance(error, dict) else error
    message = f"Error code: {response.status_code}" + (f" - {words}" if words and isinstance(words, str) else "")
    return APIStatusError(message, response=response, body=error)
