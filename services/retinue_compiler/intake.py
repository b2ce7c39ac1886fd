"""Requests published on `delegate.<agent>` and `mission.<name>`, which INTAKE keeps until they are in COMMANDS."""

import asyncio
import logging
from typing import Any

from msgspec.structs import replace

from retinue_compiler import metrics
from retinue_compiler.attachments import NO_ATTACHMENTS, from_headers
from retinue_compiler.compiler import Compiler, check_input_size, fingerprint
from retinue_compiler.ownership import problem_with
from retinue_core.bus.admission import Admission
from retinue_core.bus.commands import Commands
from retinue_core.bus.connection import Unavailable
from retinue_core.bus.readers import Delivery, acknowledge, follow_queue
from retinue_core.bus.stores import Stores
from retinue_core.catalog.briefs import read_brief
from retinue_core.catalog.catalogs import Catalogs
from retinue_core.errors.messages import problem_of
from retinue_core.formats.values import from_json
from retinue_proto import subjects
from retinue_proto.base import Problem, RetinueError
from retinue_proto.codec import NewerFormat
from retinue_proto.commands import Refuse, Start
from retinue_proto.traces import traceparent_of

BATCH = 256
DEPLOY_POLL = 0.2
FAULT = Problem("internal", "The compiler met a fault on this request. Its log has the details.")

log = logging.getLogger(__name__)


class Intake:
    def __init__(self, stores: Stores, catalogs: Catalogs, commands: Commands, admission: Admission) -> None:
        self._stores = stores
        self._catalogs = catalogs
        self._commands = commands
        self._admission = admission
        self._is_deployed = False

    def why_unready(self) -> str | None:
        return None if self._is_deployed else "waiting for `retinue deploy`"

    async def run(self) -> None:
        # Until then every request would be refused, so they stay queued.
        while not await self._catalogs.is_deployed():
            await asyncio.sleep(DEPLOY_POLL)
        self._is_deployed = True
        async for batch in follow_queue(self._stores, subjects.INTAKE, "compiler", _room):
            compiler = await Compiler.current(self._stores, self._catalogs)
            # Compiled one by one, so that of two requests for one id that this replica gets, the earlier wins.
            commands = [await self._admit(compiler, delivery) for delivery in batch]
            await asyncio.gather(*map(self._hand_over, batch, commands))

    async def hasten(self, sequence: int) -> None:
        """Put a request into COMMANDS ahead of its turn, so that a command about it can follow.

        It stays in INTAKE, and is a repeat when its turn comes.
        """
        if stored := await self._stores.message_at(subjects.INTAKE, sequence):
            compiler = await Compiler.current(self._stores, self._catalogs)
            delivery = Delivery(stored.subject, stored.data, stored.headers, "", sequence, 0, 0.0, 0)
            # Not awaited, so that the caller's command goes into the same batch and no task is claimed in between.
            self._commands.tell(await self._compile(compiler, delivery))

    async def _admit(self, compiler: Compiler, delivery: Delivery) -> Start | Refuse:
        await self._admission.wait_for_room(len(delivery.body))
        return await self._compile(compiler, delivery)

    async def _compile(self, compiler: Compiler, delivery: Delivery) -> Start | Refuse:
        _, kind, name = delivery.subject.split(".", 2)
        session = subjects.published_session(delivery.sequence, delivery.headers)
        request: object = delivery.body
        attached = NO_ATTACHMENTS
        try:
            if (chosen := subjects.header(delivery.headers, subjects.SESSION_HEADER)) is not None:
                subjects.check_chosen_session(chosen)
            attached = from_headers(delivery.headers)
            if kind == "delegate":
                brief = read_brief(delivery.body)
                request = brief.input
                start = await compiler.delegation(session, name, brief, attached)
            else:
                request = _read_input(delivery.body)
                start = await compiler.mission(session, name, request, attached)
            return replace(start, traceparent=traceparent_of(delivery.headers))
        except RetinueError as error:
            problem = problem_of(error)
        except NewerFormat:
            raise
        except Exception as error:
            metrics.SET_ASIDE.inc()
            await self._stores.set_aside("intake", delivery.body, error)
            problem, request, attached = FAULT, delivery.body, NO_ATTACHMENTS
        return Refuse(session, fingerprint(kind, name, request, attached), problem)

    async def _hand_over(self, delivery: Delivery, command: Start | Refuse) -> None:
        assigned = subjects.assigned_session(delivery.sequence)
        if command.session == assigned:
            await self._commands.tell(command)
        else:
            try:
                problem = await problem_with(self._stores, command.session, await self._commands.ask(command).verdict)
            except Unavailable:
                return  # INTAKE delivers it again.
            if problem:
                # The id is used, so this request's refusal goes under the id that it would have been given.
                command = Refuse(assigned, command.fingerprint, problem, conflicts_with=command.session)
                await self._commands.tell(command)
        await acknowledge(self._stores.bus, delivery)
        kind = delivery.subject.split(".")[1]
        metrics.REQUESTS[kind, "accepted" if isinstance(command, Start) else "refused"].inc()
        if isinstance(command, Refuse):
            log.info("refused a request", extra={"session": command.session, "code": command.problem.code})


async def _room() -> int:
    return BATCH


def _read_input(body: bytes) -> Any:
    check_input_size(len(body))
    try:
        return from_json(body.decode("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise RetinueError("invalid", f"A mission's input must be JSON ({error}). Send {{}} for none.") from None
