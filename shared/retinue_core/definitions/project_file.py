"""The sections of retinue.yaml."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar, cast
from urllib.parse import urlsplit

from pydantic import BeforeValidator, Field, model_validator

from retinue_core.definitions.budgets import LimitsFields
from retinue_core.definitions.fields import (
    AgentName,
    Amount,
    Known,
    Name,
    OneOrMany,
    PositiveCount,
    Schema,
    Section,
    Text,
    Timeout,
    name_of,
    requiring,
    validate,
    wrong,
)
from retinue_core.definitions.mistakes import Findings, InvalidDefinitions, Place
from retinue_core.definitions.terms import ApprovalFields
from retinue_core.definitions.text_files import read_text
from retinue_core.definitions.tools import EffectFields, ToolName
from retinue_core.values import is_web_address
from retinue_proto import limits
from retinue_proto.api import SourceRequest
from retinue_proto.catalog import OWNER, McpServer, Model, Price, Rule, Slack, Tool, Webhook
from retinue_proto.limits import NOTICE_TARGETS

S = TypeVar("S", bound=Section)

_NO_SECRETS = "A secret does not belong in this file. Put it in an environment variable, and name that in `{}`."
_SOURCE_TOO_LARGE = f"A source is at most {limits.SOURCE_BYTES // limits.MIB} MiB as UTF-8. Split it."


def _has_no_secret(text: str) -> bool:
    url = urlsplit(text)
    return "@" not in url.netloc and not re.search(r"(key|token|secret|password)=", url.query, re.IGNORECASE)


Url = Annotated[
    str,
    requiring(is_web_address, "Write a whole address, such as http://127.0.0.1:8080/v1."),
    requiring(_has_no_secret, "This address holds a secret. Remove it, and name an environment variable instead."),
]
# Capitals only, since that is what tells a variable's name from a key pasted in its place.
Variable = Annotated[
    str,
    requiring(
        re.compile("[A-Z_][A-Z0-9_]{0,127}").fullmatch,
        "Write the name of an environment variable in capitals, such as MY_API_KEY, and never its value.",
    ),
]
SourceName = Annotated[
    Text,
    requiring(
        lambda name: name.isprintable() and len(name.encode()) <= limits.SOURCE_NAME_BYTES,
        f"Keep this to {limits.SOURCE_NAME_BYTES} bytes on one line.",
    ),
]
_EMPTY_IF_NONE = BeforeValidator(lambda value: {} if value is None else value)
_LIST_AS_KEYS = BeforeValidator(
    lambda value: dict.fromkeys(value) if isinstance(value, list) and all(isinstance(v, str) for v in value) else value
)


class _PriceFields(Section):
    input: Amount
    output: Amount


class ModelFields(Section):
    refused_keys = dict.fromkeys(("api_key", "apiKey", "key", "token"), _NO_SECRETS.format("api_key_env"))

    provider: Literal["openai", "anthropic", "openai-compatible"]
    model: Text
    base_url: Url | None = None
    api_key_env: Variable | None = None
    price: _PriceFields | None = None
    tool_calls: Literal["native", "schema"] = "native"
    max_tokens: PositiveCount | None = None
    temperature: Annotated[Amount, requiring(lambda value: value <= 2, "Write a number from 0 to 2.")] | None = None
    timeout: Timeout | None = None

    @model_validator(mode="after")
    def _check_address(self) -> Self:
        if self.provider == "openai-compatible" and self.base_url is None:
            raise wrong("base_url", "This provider needs an address. Add one, such as http://127.0.0.1:8080/v1.")
        return self

    def definition(self) -> Model:
        price = Price(self.price.input, self.price.output) if self.price else None
        return Model(price=price, **self.model_dump(exclude={"price"}, exclude_none=True))


class SourceFields(Section):
    source_id: SourceName
    revision: SourceName
    path: Text | None = None
    text: str | None = None
    allowed_agents: OneOrMany[AgentName] | None = None

    @model_validator(mode="after")
    def _check_origin(self) -> Self:
        if (self.path is None) == (self.text is None):
            raise ValueError("A source has one text. Set either `path` or `text`.")
        return self

    def request(self, directory: Path, place: Place) -> SourceRequest:
        """Raises InvalidDefinitions."""
        text = self.text or ""
        if self.path is not None:
            text = read_text(directory / self.path, limits.SOURCE_BYTES, place.at("path"))
        if len(text.encode()) > limits.SOURCE_BYTES:
            raise InvalidDefinitions([place.mistake(_SOURCE_TOO_LARGE)])
        return SourceRequest(self.source_id, self.revision, text, self.allowed_agents)


class RuleFields(ApprovalFields):
    action: Literal["ask", "deny"]
    tool: Text = "*"
    agent: Text = "*"
    when: Schema | None = None

    @model_validator(mode="after")
    def _check_denial(self) -> Self:
        if self.action == "deny" and (unused := self.model_fields_set & ApprovalFields.model_fields.keys()):
            raise wrong(min(unused), "Nobody is asked about a denied call. Remove this, or write `action: ask`.")
        return self

    def definition(self) -> Rule:
        return Rule(self.action, self.tool, self.agent, self.when, self.terms())


class McpServerFields(Section):
    refused_keys = {
        "env": _NO_SECRETS.format("pass_env"),
        "args": "Arguments are part of the command. Write `command: [program, argument, ...]`.",
        **dict.fromkeys(("token", "headers", "api_key"), _NO_SECRETS.format("token_env")),
    }

    command: list[str] = []
    url: Url | None = None
    pass_env: OneOrMany[Variable] = []
    token_env: Variable | None = None
    tools: Annotated[dict[ToolName, Annotated[EffectFields, _EMPTY_IF_NONE]], _LIST_AS_KEYS] = {}

    @model_validator(mode="after")
    def _check_transport(self) -> Self:
        if bool(self.command) == bool(self.url):
            raise ValueError("A server is started or reached. Set either `command` or `url`.")
        if self.url and self.pass_env:
            raise wrong("pass_env", "Only a `command` server gets variables. For a bearer token, use `token_env`.")
        if self.command and self.token_env:
            raise wrong("token_env", "Only a `url` server gets a bearer token. Use `pass_env`.")
        if not self.tools:
            raise wrong("tools", "Only listed tools are used. Add them, as in `tools: {read_file: {effect: read}}`.")
        return self

    def definition(self) -> McpServer:
        return McpServer(tuple(self.command), self.url, tuple(self.pass_env), self.token_env)

    def tool_definitions(self, server: str) -> list[Tool]:
        return [Tool(name, {}, effect=t.effect, approval=t.terms(), server=server) for name, t in self.tools.items()]


class NotifyFields(Section):
    refused_keys = {
        "secret": _NO_SECRETS.format("secret_env"),
        **dict.fromkeys(("slack", "slack_url"), _NO_SECRETS.format("slack_env")),
    }

    webhook: Url | None = None
    secret_env: Variable | None = None
    slack_env: Variable | None = None

    @model_validator(mode="after")
    def _check_target(self) -> Self:
        if bool(self.webhook) == bool(self.slack_env):
            raise ValueError("An entry has one target. Set either `webhook` or `slack_env`.")
        if self.slack_env and self.secret_env:
            raise wrong("secret_env", "Only a `webhook` is signed. Remove this.")
        if self.webhook and urlsplit(self.webhook).hostname == "hooks.slack.com":
            raise wrong("webhook", _NO_SECRETS.format("slack_env"))
        return self

    def definition(self) -> Webhook | Slack:
        return Slack(self.slack_env) if self.slack_env else Webhook(str(self.webhook), self.secret_env)


class _PersonFields(Section):
    pass


Members = Annotated[OneOrMany[Annotated[str, name_of("person")]], requiring(bool, "Name at least one person.")]


class _Outline(Section):
    """The sections, with their entries still unchecked."""

    refused_keys = {
        "agents": "Agents are not listed here. Give each a file under agents/.",
        "missions": "Missions are not listed here. Give each a file under missions/.",
        "delegation_max_bytes": "This is a limit. Move it under `limits`.",
    }

    models: dict[Name, Any] = {}
    sources: list[Any] = []
    people: Annotated[dict[Name, Annotated[_PersonFields, _EMPTY_IF_NONE]], _LIST_AS_KEYS] = {}
    groups: dict[Name, Members] = {}
    rules: list[Any] = []
    limits: LimitsFields = LimitsFields()
    mcp_servers: dict[Name, Any] = {}
    notify: Annotated[list[Any], Field(max_length=NOTICE_TARGETS)] = []


@dataclass(frozen=True)
class ProjectFile:
    """The entries that have no mistake of their own. Sources and rules are keyed by their position."""

    place: Place
    models: dict[str, ModelFields]
    sources: dict[int, SourceFields]
    people: tuple[str, ...]
    groups: dict[str, tuple[str, ...]]
    rules: dict[int, RuleFields]
    limits: LimitsFields
    mcp_servers: dict[str, McpServerFields]
    notify: tuple[Webhook | Slack, ...]


def read_project_file(data: object, place: Place, known: Known, findings: Findings) -> ProjectFile:
    """Each entry is checked by itself, so that a mistake in one does not keep the others from later checks."""
    outline = validate(_Outline, data, place, known, findings) or _Outline()

    def entries(section: str, shape: type[S], container: type) -> dict[Any, S]:
        listed: Any = data.get(section) if isinstance(data, dict) else None
        if not isinstance(listed, container):
            return {}
        pairs = listed.items() if isinstance(listed, dict) else enumerate(cast(list[object], listed))
        checked = {key: validate(shape, entry, place.at(section, key), known, findings) for key, entry in pairs}
        return {key: fields for key, fields in checked.items() if fields is not None}

    for name in names_under(data, "groups"):
        if name in known.get("person", ()):
            findings.refuse(place.at("groups", name), "A person has this name. Rename the group.")
    targets: dict[str | None, NotifyFields] = {}
    for index, target in entries("notify", NotifyFields, list).items():
        if targets.setdefault(target.webhook or target.slack_env, target) is not target:
            findings.refuse(place.at("notify", index), "This target is already listed. Remove one.")
    return ProjectFile(
        place=place,
        models=entries("models", ModelFields, dict),
        sources=entries("sources", SourceFields, list),
        people=tuple(dict.fromkeys((OWNER, *outline.people))),
        groups={name: tuple(members) for name, members in outline.groups.items()},
        rules=entries("rules", RuleFields, list),
        limits=outline.limits,
        mcp_servers=entries("mcp_servers", McpServerFields, dict),
        notify=tuple(target.definition() for target in targets.values()),
    )


def names_under(data: Any, *path: str) -> list[str]:
    """The names that a section of unchecked data defines, so that a mistake in one does not make it unknown."""
    for key in path:
        data = data.get(key) if isinstance(data, dict) else None
    return [name for name in data if isinstance(name, str)] if isinstance(data, dict | list) else []
