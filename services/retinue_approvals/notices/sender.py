"""Take the trail to one target. How far it got is in KV, so any replica can go on from there."""

import asyncio
import hashlib
import logging

from msgspec.structs import replace

from retinue_approvals import metrics
from retinue_approvals.inbox import InboxStore, TrailEntry
from retinue_approvals.notices.targets import Target, Undelivered
from retinue_approvals.notices.wording import notice_of
from retinue_core.bus.clock import broker_clock
from retinue_core.bus.stores import Stores
from retinue_core.bus.waits import wait_at_most
from retinue_core.service.commit_reader import CommitReader
from retinue_proto import limits
from retinue_proto.catalog import NoticeProgress, Redelivery

QUICK_SECONDS = 5.0
SAVE_DELAY = 0.5  # Of progress on the inbox subject, where a repeat after a crash troubles nobody.

log = logging.getLogger(__name__)


class Sender:
    def __init__(
        self, target: Target, stores: Stores, inbox: InboxStore, reader: CommitReader, console_url: str | None
    ) -> None:
        self._target = target
        self._stores = stores
        self._inbox = inbox
        self._reader = reader
        self._console_url = console_url
        self._key = hashlib.sha256(target.name.encode()).hexdigest()
        self._progress = self._saved = NoticeProgress(0, 0)
        self._revision = 0
        self._woken = asyncio.Event()
        self._is_stopping = False
        self._is_failing = False
        self._gone: Undelivered | None = None  # What the target said when it asked for no more.

    def wake(self) -> None:
        self._woken.set()

    def revive(self) -> None:
        """Try a target again that had said that it was gone."""
        self._gone = None

    def stop(self) -> None:
        """`run` returns once the notice in flight is accounted for, so that the next holder does not repeat it."""
        self._is_stopping = True
        self.wake()

    async def run(self) -> None:
        """Raises Fenced if another replica is sending to this target."""
        name = self._target.name
        for counter in (metrics.SENT, metrics.FAILED, metrics.ABANDONED):
            counter.labels(name)
        try:
            await self._load()
            while not self._is_stopping:
                self._woken.clear()
                pause = await self._round()
                await wait_at_most(pause, self._woken)
            await self._save()
        finally:
            metrics.PENDING.labels(name).set(0)

    async def _load(self) -> None:
        stored, self._revision = await self._stores.bus.persist(lambda: self._stores.notices.read(self._key))
        if stored:
            self._progress = self._saved = stored
            return
        # A new target is told of what is waiting, and of nothing that is over.
        await self._reader.catch_up()
        next_entry = self._inbox.trail_end + 1
        first = min(next_entry, await self._inbox.first_open() or next_entry)
        self._progress = NoticeProgress(first, first - 1)
        await self._save()

    async def _round(self) -> float | None:
        """Send what is due, and say how long it is until the next round. None: until there is news."""
        await self._reader.catch_up()
        heads = self._first_of_each_request(await self._take())
        now, quiet_until = broker_clock.now(), self._progress.quiet_until
        due_at = {entry.position: max(self._progress.owed[entry.position].due, quiet_until) for entry in heads}
        due = [entry for entry in heads if due_at[entry.position] <= now]
        # Saved before a send too, since the write fences a replica that has lost the lease and does not know yet.
        if due or self._progress != self._saved:
            await self._save()
        has_more = self._progress.taken < self._inbox.trail_end
        behind = await self._inbox.count_after(self._progress.taken) if has_more else 0
        metrics.PENDING.labels(self._target.name).set(len(self._progress.owed) + behind)
        # A call to a remote target takes long enough for the next request to die meanwhile.
        batch = due[:1] if self._target.reaches_people else due
        # Saving may have waited for a broker.
        if batch := [each for each in batch if each.event == "closed" or self._is_current(each, broker_clock.now())]:
            await self._send(batch)
        if behind and len(self._progress.owed) < limits.NOTICE_WINDOW:
            return 0
        if due:
            return 0 if self._target.reaches_people or self._progress.owed else SAVE_DELAY
        return min(due_at.values()) - now if due_at else None

    async def _take(self) -> list[TrailEntry]:
        """What is owed, topped up from the trail, in order."""
        progress = self._progress
        entries = await self._inbox.entries_at(progress.owed)
        entries += await self._inbox.entries_after(progress.taken, limits.NOTICE_WINDOW - len(entries))
        owed = {entry.position: progress.owed.get(entry.position, Redelivery()) for entry in entries}
        self._progress = replace(progress, taken=max(progress.taken, *owed, 0), owed=owed)
        return entries

    def _first_of_each_request(self, entries: list[TrailEntry]) -> list[TrailEntry]:
        """Settles those that are no longer news. A request's later notices wait for its earliest."""
        heads: dict[int, TrailEntry] = {}
        now, unheard = broker_clock.now(), set(self._progress.unheard)
        for entry in entries:
            request = entry.request
            if entry.event == "closed":
                was_told = request.position >= self._progress.first and request.position not in unheard
                is_news = was_told and entry.at > now - limits.CLOSING_NEWS
                unheard.discard(request.position)
            else:
                is_news = self._is_current(entry, now)
                spares_closing = self._target.reaches_people and len(unheard) < limits.UNHEARD_REQUESTS
                if not is_news and entry.event == "opened" and spares_closing and not self._may_have_arrived(entry):
                    unheard.add(request.position)
            if is_news:
                heads.setdefault(request.position, entry)
            else:
                self._set_owed(entry, None)
        self._progress = replace(self._progress, unheard=frozenset(unheard))
        return list(heads.values())

    def _is_current(self, entry: TrailEntry, now: float) -> bool:
        """A program can decide before the opening is sent, and subscribers should still hear both, in order."""
        request = entry.request
        was_quick = request.closing is not None and now < min(entry.at + QUICK_SECONDS, request.opening.deadline)
        return request.is_alive(now) or (was_quick and not self._target.reaches_people)

    def _may_have_arrived(self, entry: TrailEntry) -> bool:
        """A receiver may have acted on a try that it failed to acknowledge."""
        return self._progress.owed[entry.position].tries > 0

    async def _send(self, batch: list[TrailEntry]) -> None:
        """They succeed or fail together, so that the inbox subject waits for the broker once for all of them."""
        name = self._target.name
        if self._gone:
            for entry in batch:
                self._abandon(entry, self._gone)
            return
        try:
            for entry in batch:
                await self._target.send(notice_of(entry, self._console_url), self._key_of(entry), entry.at)
            await self._target.confirm()
        except Undelivered as error:
            metrics.FAILED.labels(name).inc(len(batch))
            for entry in batch:
                self._put_off(entry, error)
        else:
            metrics.SENT.labels(name).inc(len(batch))
            self._is_failing = False
            for entry in batch:
                self._set_owed(entry, None)

    def _key_of(self, entry: TrailEntry) -> str:
        identity = f"{self._stores.names.namespace} {entry.request.id} {entry.position} {entry.at}"
        return f"msg_{hashlib.sha256(identity.encode()).hexdigest()[:32]}"

    def _abandon(self, entry: TrailEntry, error: Undelivered) -> None:
        metrics.ABANDONED.labels(self._target.name).inc()
        advice = "It is gone, and gets no notices until the definitions change or this service restarts."
        tries = advice if error.is_gone else f"It was tried {limits.NOTICE_TRIES} times."
        log.error("Gave up telling %s of %s (%s). %s", self._target.name, entry.request.id, error, tries)
        self._set_owed(entry, None)

    def _put_off(self, entry: TrailEntry, error: Undelivered) -> None:
        name, now = self._target.name, broker_clock.now()
        tries = self._progress.owed[entry.position].tries + 1
        self._progress = replace(self._progress, quiet_until=now + error.retry_after)
        if error.is_gone:
            self._gone = error
        if error.is_gone or tries >= limits.NOTICE_TRIES:
            self._abandon(entry, error)
            return
        if not self._is_failing:
            log.warning("A notice to %s failed (%s), and will be tried again.", name, error)
        self._is_failing = True
        pause = min(limits.FIRST_NOTICE_PAUSE * 2.0 ** (tries - 1), limits.LAST_NOTICE_PAUSE)
        self._set_owed(entry, Redelivery(tries, now + pause))

    def _set_owed(self, entry: TrailEntry, retry: Redelivery | None) -> None:
        others = {position: old for position, old in self._progress.owed.items() if position != entry.position}
        self._progress = replace(self._progress, owed=others | {entry.position: retry} if retry else others)

    async def _save(self) -> None:
        progress, bucket = self._progress, self._stores.notices
        self._revision = await self._stores.bus.persist(lambda: bucket.swap(self._key, progress, self._revision))
        self._saved = progress
