"""A compiled mission. Its texts and arguments still hold `{{...}}` placeholders, which are filled as it runs."""

from typing import Any, Literal

from retinue_proto.base import Message
from retinue_proto.tasks import Terms

Phase = Literal["gather", "process", "validate", "deliver"]


class ToolExecutor(Message, frozen=True, tag="tool"):
    tool_name: str
    args: dict[str, Any] = {}


class HumanExecutor(Message, frozen=True, tag="human"):
    prompt: str
    terms: Terms = Terms()


class AgentExecutor(Message, frozen=True, tag="agent"):
    agent: str
    brief: dict[str, Any]


Executor = ToolExecutor | HumanExecutor | AgentExecutor


class MissionNode(Message, frozen=True):
    id: str
    phase: Phase
    executor: Executor


class Mission(Message, frozen=True):
    name: str
    goal: str
    nodes: tuple[MissionNode, ...]  # In the order in which they run.
    input_schema: dict[str, Any] = {}
    returns_schema: dict[str, Any] = {}
    warnings: tuple[str, ...] = ()
