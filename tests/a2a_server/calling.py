"""Shorthand for the official client."""

import uuid

from a2a import types as wire
from a2a.server.tasks.task_manager import append_artifact_to_task
from google.protobuf.json_format import MessageToDict, ParseDict


def message(*parts, configuration=None, **fields):
    """A part is a text, or a dict in the protocol's JSON."""
    parts = [wire.Part(text=part) if isinstance(part, str) else ParseDict(part, wire.Part()) for part in parts]
    fields = {"message_id": uuid.uuid4().hex, "role": wire.Role.ROLE_USER} | fields
    return wire.SendMessageRequest(message=wire.Message(parts=parts, **fields), configuration=configuration)


def state(task):
    return wire.TaskState.Name(task.status.state).removeprefix("TASK_STATE_").lower()


def said(task):
    return "".join(part.text for part in task.status.message.parts)


def text(task):
    return "".join(part.text for artifact in task.artifacts for part in artifact.parts)


def data(task):
    return MessageToDict(task.artifacts[0].parts[0])["data"]


async def read(events, task=None, until=lambda task: False):
    """The task as the SDK's own rules build it from a stream, to its end or `until`."""
    async for event in events:
        if event.HasField("task"):
            task = event.task
        elif event.HasField("status_update"):
            assert (event.status_update.task_id, event.status_update.context_id) == (task.id, task.context_id)
            task.status.CopyFrom(event.status_update.status)
        else:
            append_artifact_to_task(task, event.artifact_update)
        if until(task):
            break
    return task


async def send(agent, *parts, **fields):
    return await read(agent.send_message(message(*parts, **fields)))


async def start(agent, *parts, **fields):
    """Without waiting, on a client that does not stream."""
    return await send(agent, *parts, configuration={"return_immediately": True}, **fields)


async def get(agent, task):
    return await agent.get_task(wire.GetTaskRequest(id=task.id))


def subscribe(agent, task):
    return agent.subscribe(wire.SubscribeToTaskRequest(id=task.id))


async def cancel(agent, task):
    return await agent.cancel_task(wire.CancelTaskRequest(id=task.id))


async def listed(agent, **filters):
    return await agent.list_tasks(wire.ListTasksRequest(**filters))
