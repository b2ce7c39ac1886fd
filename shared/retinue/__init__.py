"""Retinue runs teams of agents durably on a stock NATS server."""

from retinue.app import App
from retinue.blocking import BlockingClient
from retinue.builder import mission
from retinue.client import Client
from retinue.context import Context, Outcome, TaskFailed
from retinue.watch import Frame
from retinue_core.bus.credentials import Credentials
from retinue_core.missions.violation import Violation
from retinue_core.project.calls import CallKey, NotDone, ToolCall, Use
from retinue_proto.api import Result
from retinue_proto.base import RetinueError
from retinue_proto.briefs import DelegationInput
from retinue_proto.file_values import File
from retinue_proto.streams import StreamEvent

__all__ = [
    "App",
    "BlockingClient",
    "CallKey",
    "Client",
    "Context",
    "Credentials",
    "DelegationInput",
    "File",
    "Frame",
    "NotDone",
    "Outcome",
    "Result",
    "RetinueError",
    "StreamEvent",
    "TaskFailed",
    "ToolCall",
    "Use",
    "Violation",
    "mission",
]
