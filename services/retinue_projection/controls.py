"""Pause, resume and retry on the API."""

import hashlib

from msgspec.structs import replace

from retinue_core.bus.admission import Admission
from retinue_core.bus.commands import Commands
from retinue_core.bus.stores import Stores
from retinue_core.catalog.briefs import find_agent, job_spec
from retinue_core.catalog.catalogs import Catalogs
from retinue_core.formats.fields import random_session
from retinue_core.service.api import CALLER_TRACE, Api
from retinue_projection.sessions import Sessions, summarise
from retinue_projection.views import SessionView
from retinue_proto import limits, subjects
from retinue_proto.api import SessionRequest, Started
from retinue_proto.base import RetinueError
from retinue_proto.commands import Pause, Start
from retinue_proto.reports import RetryRequest, SessionSummary
from retinue_proto.tasks import OWN_MISSION, ROOT_TASK, Prior


class Controls:
    def __init__(self, sessions: Sessions, stores: Stores, commands: Commands, admission: Admission) -> None:
        self._sessions = sessions
        self._catalogs = Catalogs(stores)
        self._commands = commands
        self._admission = admission

    async def serve(self, api: Api) -> None:
        await api.serve("session.pause", SessionRequest, lambda request: self._pause(request.session, True))
        await api.serve("session.resume", SessionRequest, lambda request: self._pause(request.session, False))
        await api.serve("session.retry", RetryRequest, self._retry)

    async def _pause(self, session: str, paused: bool) -> SessionSummary:
        subjects.check_session(session)
        await self._sessions.arrived(session)
        await self._commands.deliver(Pause(session, paused))
        return summarise(await self._sessions.started(session))

    async def _retry(self, request: RetryRequest) -> Started:
        """The new session pins the definitions in force now, since repairing those is the usual reason to retry."""
        session = random_session() if request.new_session is None else request.new_session
        subjects.check_chosen_session(session)
        old, history = await self._sessions.started(request.session), self._sessions.history
        _check_retriable(old)
        root = (await history.specs(old.id, await history.tasks(old.id, [ROOT_TASK])))[ROOT_TASK]
        priors = (Prior(old.id, ROOT_TASK), *root.priors)
        if len(priors) > limits.RETRIES:
            raise RetinueError("invalid", f"This request has been retried {limits.RETRIES} times. Send it anew.")
        await self._admission.look()  # Retries are too rare to keep a watch for.
        await self._admission.admit()
        digest, catalog = await self._catalogs.current()
        if root.kind == "agent":
            root = job_spec(find_agent(catalog, root.name), root.input, root.evidence)
        elif root.signature == OWN_MISSION:
            missions = catalog.missions | {
                root.name: (await self._catalogs.pinned(old.summary.catalog)).missions[root.name]
            }
            digest = (await self._catalogs.store(replace(catalog, missions=missions))).digest
        elif root.name not in catalog.missions:
            raise RetinueError("unknown_mission", f"The mission {root.name!r} is no longer deployed.")
        fingerprint = hashlib.sha256(f"retry {old.id}".encode()).digest()[:16]
        root = replace(root, priors=priors)
        await self._commands.deliver(Start(session, fingerprint, digest, root, catalog.limits, CALLER_TRACE.get()))
        return Started(session)


def _check_retriable(view: SessionView) -> None:
    if not view.is_closed:
        mistake = "still has live tasks. Abort it first"
    elif view.summary.status == "completed":
        mistake = "completed, so nothing is left to retry"
    elif view.summary.status == "refused":
        mistake = "was refused, and ran nothing. Correct the request and send it again"
    else:
        return
    raise RetinueError("invalid", f"Session {view.id} {mistake}.")
