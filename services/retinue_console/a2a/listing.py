"""ListTasks. The protocol wants an order by last change and a count, and `sessions.list` gives neither.

So sessions are read in batches, newest first, and each batch is sorted and counted here.
"""

import re
from datetime import UTC, datetime

from a2a import types as wire
from a2a.types import TaskState
from a2a.utils.constants import DEFAULT_LIST_TASKS_PAGE_SIZE
from a2a.utils.task import validate_page_size

from retinue_console.a2a.artifacts import Outputs
from retinue_console.a2a.tasks import CONTEXT_LABEL, STATES, TaskView, context_of, is_of
from retinue_console.conversations import Offer
from retinue_proto import limits
from retinue_proto.base import RetinueError
from retinue_proto.finding import AgentSummary

# How many tasks the earlier batches had, the batch's cursor, and the time and id of the last task that was given.
_TOKEN = re.compile(r"(\d{1,18})\.(\d*)\.(.*)", re.ASCII)


async def list_tasks(outputs: Outputs, offer: Offer, asked: wire.ListTasksRequest) -> wire.ListTasksResponse:
    size = asked.page_size if asked.HasField("page_size") else DEFAULT_LIST_TASKS_PAGE_SIZE
    validate_page_size(size)
    if not (token := _TOKEN.fullmatch(asked.page_token or "0..")):
        raise RetinueError("invalid", "That is not the `nextPageToken` of an earlier reply. Leave it out to begin.")
    earlier, cursor, last = int(token[1]), token[2], token[3]
    context, is_agent = asked.context_id or None, isinstance(offer, AgentSummary)
    batch = await outputs.visitor.sessions(
        before=cursor,
        limit=limits.PAGE_ITEMS,
        name=offer.name,
        thread=context if is_agent else None,
        labels={CONTEXT_LABEL: context} if context and not is_agent else None,
    )
    inbox = await outputs.visitor.inbox() if any(each.status == "live" for each in batch.sessions) else []
    asking = {request.session: request.opened for request in reversed(inbox) if request.kind == "question"}
    since = asked.status_timestamp_after.ToDatetime(UTC)

    found = {}
    for summary in (each for each in batch.sessions if is_of(offer, each)):
        opened = asking.get(summary.session) if summary.status == "live" else None
        state = TaskState.TASK_STATE_INPUT_REQUIRED if opened else STATES[summary.status]
        changed = opened or summary.ended or summary.started
        if asked.status in (TaskState.TASK_STATE_UNSPECIFIED, state) and datetime.fromisoformat(changed) >= since:
            found[f"{changed}{summary.session}"] = summary

    reply = wire.ListTasksResponse(page_size=size, total_size=earlier + len(found))
    for place in sorted((place for place in found if not last or place < last), reverse=True):
        if len(reply.tasks) == size or reply.ByteSize() > limits.PAGE_BYTES:
            reply.next_page_token = f"{earlier}.{cursor}.{last}"
            return reply
        summary, last = found[place], place
        view = TaskView(outputs, summary.session, context_of(summary), summary)
        reply.tasks.append(await view.now(asked.include_artifacts))
    reply.next_page_token = f"{reply.total_size}.{batch.cursor}." if batch.cursor else ""
    return reply
