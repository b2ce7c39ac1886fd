"""The entries of retinue.yaml: a source, a rule, an MCP server and a target of notices."""

import re
from pathlib import Path
from typing import Annotated, Literal, Self, TypeVar
from urllib.parse import urlsplit

from msgspec.structs import replace
from pydantic import BeforeValidator, model_validator

from retinue_core.catalog.sources import ProjectSource
from retinue_core.errors.mistakes import InvalidDefinitions, Place
from retinue_core.formats.fields import is_web_address
from retinue_core.parsing.approvals import ApprovalFields
from retinue_core.parsing.fields import (
    AgentName,
    Boolean,
    OneOrMany,
    Schema,
    Text,
    requiring,
)
from retinue_core.parsing.hints import narrowed, or_written_as
from retinue_core.parsing.sections import Section, wrong
from retinue_core.parsing.text_files import read_text
from retinue_core.project.tools import CallFields, ToolName
from retinue_proto import limits
from retinue_proto.catalog import McpServer, Rule, Slack, Tool, Webhook

NO_SECRETS = "A secret does not belong in this file. Put it in an environment variable, and name that in `{}`."
# Capitals only, since that is what tells a variable's name from a key pasted in its place.
_VARIABLE = re.compile("[A-Z_][A-Z0-9_]{0,127}")
_VARIABLE_NAME = "Write the name of an environment variable in capitals, such as MY_API_KEY, and never its value."
_WHOLE_ADDRESS = "Write a whole address, such as http://127.0.0.1:8080/v1."
_SOURCE_TOO_LARGE = f"A source is at most {limits.SOURCE_BYTES // limits.MIB} MiB as UTF-8. Split it."


def _has_no_secret(text: str) -> bool:
    url = urlsplit(text)
    return "@" not in url.netloc and not re.search(r"(key|token|secret|password)=", url.query, re.IGNORECASE)


def _list_as_keys(value: object) -> object:
    return dict.fromkeys(value) if isinstance(value, list) and all(isinstance(v, str) for v in value) else value


Url = Annotated[
    str,
    requiring(is_web_address, _WHOLE_ADDRESS),
    requiring(_has_no_secret, "This address holds a secret. Remove it, and name an environment variable instead."),
    narrowed(type="string", pattern="^[Hh][Tt][Tt][Pp][Ss]?://", patternErrorMessage=_WHOLE_ADDRESS),
]
Variable = Annotated[
    str,
    requiring(_VARIABLE.fullmatch, _VARIABLE_NAME),
    narrowed(type="string", pattern=f"^{_VARIABLE.pattern}$", patternErrorMessage=_VARIABLE_NAME),
]
SourceName = Annotated[
    Text,
    requiring(
        lambda name: name.isprintable() and len(name.encode()) <= limits.SOURCE_NAME_BYTES,
        f"Keep this to {limits.SOURCE_NAME_BYTES} bytes on one line.",
    ),
]
S = TypeVar("S", bound=Section)
K = TypeVar("K", bound=str)
# Names, each with its section. The section may be left out, and so a plain list of names will do.
Named = Annotated[
    dict[
        K, Annotated[S, BeforeValidator(lambda section: {} if section is None else section), or_written_as(type="null")]
    ],
    BeforeValidator(_list_as_keys),
    or_written_as(type="array", items={"type": "string"}),
]


class SourceFields(Section):
    source_id: SourceName
    """The name by which a brief cites it."""
    revision: SourceName
    """A stored revision never changes, so give changed text a new one."""
    path: Text | None = None
    """The file with its text, relative to the project."""
    text: str | None = None
    """The text itself, in place of `path`."""
    allowed_agents: OneOrMany[AgentName] | None = None
    """The agents that may see it. Unset means all."""
    locked: bool = False
    """The source takes revisions only from a deploy."""

    @model_validator(mode="after")
    def _check_origin(self) -> Self:
        if (self.path is None) == (self.text is None):
            raise ValueError("A source has one text. Set either `path` or `text`.")
        return self

    def request(self, directory: Path, place: Place) -> ProjectSource:
        """Raises InvalidDefinitions."""
        text = self.text or ""
        if self.path is not None:
            text = read_text(directory / self.path, limits.SOURCE_BYTES, place.at("path"))
        if len(text.encode()) > limits.SOURCE_BYTES:
            raise InvalidDefinitions([place.mistake(_SOURCE_TOO_LARGE)])
        return ProjectSource(self.source_id, self.revision, text, self.allowed_agents, self.locked)


class RuleFields(ApprovalFields):
    action: Literal["ask", "deny"]
    """`ask` holds the call for approval, and `deny` refuses it. `deny` beats `ask`."""
    tool: Text = "*"
    """A tool's name, or a shell-style pattern."""
    agent: Text = "*"
    """An agent's name, or a shell-style pattern. The rule covers everything below that agent too."""
    when: Schema | None = None
    """A JSON Schema that the arguments must fit for the rule to apply."""

    @model_validator(mode="after")
    def _check_denial(self) -> Self:
        if self.action == "deny" and (unused := self.model_fields_set & ApprovalFields.model_fields.keys()):
            raise wrong(min(unused), "Nobody is asked about a denied call. Remove this, or write `action: ask`.")
        return self

    def definition(self) -> Rule:
        return Rule(self.action, self.tool, self.agent, self.when, self.terms())


class McpToolFields(CallFields):
    name: Text | None = None
    """The server's own name for the tool, if that is not this entry's key."""
    whole_result: Boolean = False
    """Agents in Python and missions get what a model is shown: also the text beside structured content."""

    def on_server(self, key: str, server: str) -> Tool:
        own_name = None if self.name == key else self.name
        return replace(self.tool(key, {}), server=server, server_name=own_name, whole_result=self.whole_result)


class McpServerFields(Section):
    refused_keys = {
        "env": NO_SECRETS.format("pass_env"),
        "args": "Arguments are part of the command. Write `command: [program, argument, ...]`.",
        **dict.fromkeys(("token", "headers", "api_key"), NO_SECRETS.format("token_env")),
    }

    command: list[str] = []
    """The program to start, and its arguments."""
    url: Url | None = None
    """The address of an HTTP server, in place of `command`."""
    pass_env: OneOrMany[Variable] = []
    """With `command`: the worker's environment variables that the program gets."""
    token_env: Variable | None = None
    """With `url`: the environment variable that holds the bearer token."""
    tools: Named[ToolName, McpToolFields] = {}
    """The tools to use. The server's others stay hidden."""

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
        return [fields.on_server(name, server) for name, fields in self.tools.items()]


class NotifyFields(Section):
    refused_keys = {
        "secret": NO_SECRETS.format("secret_env"),
        **dict.fromkeys(("slack", "slack_url"), NO_SECRETS.format("slack_env")),
    }

    webhook: Url | None = None
    """The address that each notice is posted to."""
    secret_env: Variable | None = None
    """With `webhook`: the environment variable that holds the signing secret."""
    slack_env: Variable | None = None
    """The environment variable that holds the address of a Slack incoming webhook."""

    @model_validator(mode="after")
    def _check_target(self) -> Self:
        if bool(self.webhook) == bool(self.slack_env):
            raise ValueError("An entry has one target. Set either `webhook` or `slack_env`.")
        if self.slack_env and self.secret_env:
            raise wrong("secret_env", "Only a `webhook` is signed. Remove this.")
        if self.webhook and urlsplit(self.webhook).hostname == "hooks.slack.com":
            raise wrong("webhook", NO_SECRETS.format("slack_env"))
        return self

    def definition(self) -> Webhook | Slack:
        return Slack(self.slack_env) if self.slack_env else Webhook(str(self.webhook), self.secret_env)
