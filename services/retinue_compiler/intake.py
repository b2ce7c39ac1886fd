"""Requests published on `delegate.<agent>` and `mission.<name>`, which INTAKE keeps until they are in COMMANDS."""

import asyncio
import functools
import itertools
import logging
import re
from collections import Counter
from typing import Any

from msgspec.structs import replace

from retinue_compiler import metrics
from retinue_compiler.attachments import NO_ATTACHMENTS, from_headers, thread_from_headers
from retinue_compiler.compiler import Compiler, check_input_size, fingerprint
from retinue_compiler.ownership import problem_with
from retinue_compiler.thread_order import ThreadOrder, thread_in
from retinue_core.bus.admission import Admission
from retinue_core.bus.commands import Commands
from retinue_core.bus.connection import Unavailable
from retinue_core.bus.readers import Delivery, acknowledge, follow_queue, is_following
from retinue_core.bus.stores import Stores
from retinue_core.bus.ticks import next_tick
from retinue_core.catalog.briefs import read_brief
from retinue_core.catalog.catalogs import Catalogs
from retinue_core.errors.messages import problem_of
from retinue_core.formats.values import from_json
from retinue_core.schemas.validation import quick_problems
from retinue_proto import limits, subjects
from retinue_proto.base import Problem, RetinueError
from retinue_proto.codec import NewerFormat
from retinue_proto.commands import Post, Refuse, Start
from retinue_proto.lines import thread_key
from retinue_proto.traces import traceparent_of

CONSUMER = "compiler"
BATCH = 256
DEPLOY_POLL = 0.2
IN_PROGRESS = b"+WPI"
QUICK_INPUT_BYTES = 64 * limits.KIB
_FILES = re.compile(rb'"(file_id|media_type)"')  # Each file takes a write to the store.
FAULT = Problem("internal", "The compiler met a fault on this request. Its log has the details.")

Compiled = Start | Post | Refuse
log = logging.getLogger(__name__)


class Intake:
    def __init__(self, stores: Stores, catalogs: Catalogs, commands: Commands, admission: Admission) -> None:
        self._stores = stores
        self._catalogs = catalogs
        self._commands = commands
        self._admission = admission
        self._is_deployed = False
        self._held: dict[int, str] = {}  # The subjects that acknowledge them, by sequence.
        self._order = ThreadOrder(stores, self._held)
        # Requests whose check may be costly wait here, with any later ones for the same ids or threads. Others pass.
        self._set_back: asyncio.Queue[tuple[list[str], Delivery]] = asyncio.Queue(limits.SET_BACK_REQUESTS)
        self._set_back_ids: Counter[str] = Counter()

    def why_unready(self) -> str | None:
        if not self._is_deployed:
            return "waiting for `retinue deploy`"
        return None if is_following(self._stores, CONSUMER) else "starting"

    async def run(self) -> None:
        # Until then every request would be refused, so they stay queued.
        while not await self._catalogs.is_deployed():
            await asyncio.sleep(DEPLOY_POLL)
        self._is_deployed = True
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._keep_holding())
            tasks.create_task(self._work_off_costly(tasks))
            async for batch in follow_queue(self._stores, subjects.INTAKE, CONSUMER, _room):
                await self._take([delivery for delivery in batch if delivery.sequence not in self._held])

    async def _take(self, batch: list[Delivery]) -> None:
        self._held |= {delivery.sequence: delivery.ack_subject for delivery in batch}
        compiler, compiled, costly = await Compiler.current(self._stores, self._catalogs), [], []
        # Compiled one by one, so that of two requests for one id that this replica gets, the earlier wins.
        for delivery in sorted(batch, key=lambda each: each.sequence):  # A redelivery may follow later requests.
            if thread := thread_in(delivery.headers):
                await self._order.read_up_to(delivery.sequence)
            ids = [_session_of(delivery), *([thread_key(thread)] if thread else ())]
            if not self._set_back_ids.keys().isdisjoint(ids) or _is_costly(compiler, delivery):
                self._set_back_ids.update(ids)
                costly.append((ids, replace(delivery, body=b"", headers=None)))
            else:
                compiled += await self._admit(compiler, delivery)
        await asyncio.gather(*itertools.starmap(self._hand_over, compiled))
        for waiting in costly:
            await self._set_back.put(waiting)

    async def _work_off_costly(self, tasks: asyncio.TaskGroup) -> None:
        """Their bodies wait in INTAKE, and are read again in their turn."""
        while True:
            ids, waiting = await self._set_back.get()
            if stored := await self._read(waiting.sequence):
                delivery = replace(stored, ack_subject=waiting.ack_subject)
                for each in await self._admit(await Compiler.current(self._stores, self._catalogs), delivery):
                    tasks.create_task(self._hand_over(*each))
                await asyncio.sleep(0)  # It is queued for COMMANDS before a later request for its id can be.
            else:
                self._held.pop(waiting.sequence, None)  # Another replica has taken it.
            self._set_back_ids -= Counter(ids)

    async def _keep_holding(self) -> None:
        """Tell INTAKE that the held requests are in progress, or it would give a slow one to the other replicas too."""
        while True:
            await next_tick(limits.REDELIVER_AFTER / 3)
            for ack_subject in list(self._held.values()):
                await self._stores.bus.publish(ack_subject, IN_PROGRESS)

    async def hasten(self, sequence: int) -> None:
        """Put a request into COMMANDS ahead of its turn, so that a command about it can follow.

        It stays in INTAKE, and is a repeat when its turn comes.
        """
        if delivery := await self._read(sequence):
            compiler = await Compiler.current(self._stores, self._catalogs)
            # Not awaited, so that the caller's command goes into the same batch and no task is claimed in between.
            self._commands.tell(await self._compile(compiler, delivery))

    async def _read(self, sequence: int) -> Delivery | None:
        """A request that INTAKE still has. It has no `ack_subject`, so handing it over leaves it in INTAKE."""
        stored = await self._stores.bus.persist(functools.partial(self._stores.message_at, subjects.INTAKE, sequence))
        return Delivery(stored.subject, stored.data, stored.headers, "", sequence, 0, 0.0, 0) if stored else None

    async def _admit(self, compiler: Compiler, delivery: Delivery) -> list[tuple[Delivery, Compiled]]:
        """Compile the earlier messages of its thread, which it must not overtake, and then the request itself."""
        await self._admission.wait_for_room(len(delivery.body))
        thread = thread_in(delivery.headers)
        earlier = [await self._read(each) for each in self._order.before(delivery.sequence, thread)] if thread else []
        return [(each, await self._compile(compiler, each)) for each in (*earlier, delivery) if each]

    async def _compile(self, compiler: Compiler, delivery: Delivery) -> Compiled:
        _, kind, name = delivery.subject.split(".", 2)
        session = _session_of(delivery)
        request: object = delivery.body
        attached = NO_ATTACHMENTS
        try:
            if (chosen := subjects.header(delivery.headers, subjects.SESSION_HEADER)) is not None:
                subjects.check_chosen_session(chosen)
            attached = from_headers(delivery.headers)
            line, when_busy = thread_from_headers(delivery.headers)
            if kind == "delegate":
                brief = read_brief(delivery.body)
                request = brief.input
                # A refusal's fingerprint omits the line, and so differs. `Start.refusal_fingerprint` says why it must.
                start = await compiler.delegation(session, name, brief, replace(attached, line=line))
            elif line:
                raise RetinueError("invalid", f"A mission has no thread. Leave {subjects.THREAD_HEADER} out.")
            else:
                request = _read_input(delivery.body)
                start = await compiler.mission(session, name, request, attached)
            start = replace(start, traceparent=traceparent_of(delivery.headers))
            return Post(line, start, when_busy, subjects.assigned_session(delivery.sequence)) if line else start
        except RetinueError as error:
            problem = problem_of(error)
        except NewerFormat:
            raise
        except Exception as error:
            metrics.SET_ASIDE.inc()
            await self._stores.set_aside("intake", delivery.body, error)
            problem, request, attached = FAULT, delivery.body, NO_ATTACHMENTS
        return Refuse(session, fingerprint(kind, name, request, attached), problem)

    async def _hand_over(self, delivery: Delivery, command: Compiled) -> None:
        if not delivery.ack_subject:
            await self._commands.tell(command)
            return
        assigned = subjects.assigned_session(delivery.sequence)
        if isinstance(command, Post):
            problem = (await self._commands.ask(command).verdict).problem
            if problem and problem.code == "conflict":
                command = Refuse(assigned, command.start.fingerprint, problem, conflicts_with=command.start.session)
            else:
                command = command.start.refusal(problem) if problem else command.start
        if command.session == assigned:
            await self._commands.tell(command)
        else:
            try:
                problem = await problem_with(self._stores, command.session, await self._commands.ask(command).verdict)
            except Unavailable:
                self._held.pop(delivery.sequence, None)
                return  # INTAKE delivers it again.
            if problem:
                # The id is used, so this request's refusal goes under the id that it would have been given.
                command = Refuse(assigned, command.fingerprint, problem, conflicts_with=command.session)
                await self._commands.tell(command)
        await acknowledge(self._stores.bus, delivery)
        self._held.pop(delivery.sequence, None)
        kind = delivery.subject.split(".")[1]
        metrics.REQUESTS[kind, "accepted" if isinstance(command, Start) else "refused"].inc()
        if isinstance(command, Refuse):
            log.info("refused a request", extra={"session": command.session, "code": command.problem.code})


async def _room() -> int:
    return BATCH


def _session_of(delivery: Delivery) -> str:
    return subjects.published_session(delivery.sequence, delivery.headers)


def _is_costly(compiler: Compiler, delivery: Delivery) -> bool:
    _, kind, name = delivery.subject.split(".", 2)
    if len(delivery.body) > QUICK_INPUT_BYTES or _FILES.search(delivery.body):
        return len(delivery.body) < limits.BRIEF_BYTES  # A larger one is refused unread.
    try:
        schema = compiler.find_mission(name).input_schema if kind == "mission" else {}
        return bool(schema) and quick_problems(schema, _read_input(delivery.body)) is None
    except RetinueError:
        return False


def _read_input(body: bytes) -> Any:
    check_input_size(len(body))
    try:
        return from_json(body.decode("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise RetinueError("invalid", f"A mission's input must be JSON ({error}). Send {{}} for none.") from None
