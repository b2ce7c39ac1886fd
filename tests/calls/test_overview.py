"""Counting sessions by what they wait for, and spend over time, with the real kernel and projection in one process."""

from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from retinue_core.catalog.deploys import code_of
from retinue_projection.live import LiveViews
from retinue_projection.overview import overview
from retinue_projection.presence import Presence
from retinue_projection.sessions import Sessions
from retinue_projection.threads import LAST_POSITION
from retinue_proto import codec, limits
from retinue_proto.base import RetinueError
from retinue_proto.finding import SpendRequest
from retinue_proto.overview import HeldTask, LimitQueue, OverviewRequest
from retinue_proto.reports import ListRequest
from retinue_proto.work import AttemptId, Heartbeat

AGENTS = """
@app.tool(effect="read", rate="1/h")
async def scarce() -> int:
    return 1

@app.tool(effect="read")
async def look() -> int:
    return 1

@app.agent
async def hungry(ctx, brief):
    await ctx.call(scarce)

@app.agent
async def looker(ctx, brief):
    for _ in range(int(brief.task)):
        await ctx.call(look)

@app.agent
async def asker(ctx, brief):
    await asyncio.gather(ctx.sleep(9000), *(ctx.ask_user("Go on?") for _ in range(int(brief.task))))
"""


def at(seconds):
    return datetime.fromtimestamp(seconds, UTC)


class Operator:
    def __init__(self, world):
        self.world, self.presence = world, Presence()
        self.presence._sure_from = 0
        views = SimpleNamespace(views=LiveViews(world.history))
        self.sessions = Sessions(views, world.history, None, self.presence, None)

    async def hear(self, name, routes, **fields):
        await self.presence.hear(SimpleNamespace(data=codec.pack(Heartbeat(name, tuple(routes), **fields))))

    async def overview(self, **request):
        await self.world.history._database.flush()
        return await overview(self.sessions, self.world.catalog, OverviewRequest(**request))

    async def found(self, **filters):
        return [view.id for view in await self.sessions.matching(ListRequest(**filters), LAST_POSITION, 100)]


@pytest.mark.parametrize("questions", [2, limits.FRAME_VALUE_TASKS], ids=["stored", "looked at"])
async def test_each_count_is_of_the_sessions_that_its_filter_lists(project, questions):
    async with project(AGENTS) as world:
        operator = Operator(world)
        await operator.hear("all", code_of(world.catalog))
        await world.result(await world.delegate("hungry", "Go", labels={"tenant": "a", "app": "b"}))
        world.now += 1
        await world.outcome(await world.delegate("looker", "no number"))
        held = [await world.delegate("hungry", text) for text in ("one", "two")]
        asking = await world.delegate("asker", str(questions))
        await world.settle()
        ready = await world.delegate("looker", "1")

        seen = await operator.overview(since=at(world.now))
        assert (seen.live, seen.labels) == (4, ["app", "tenant"])
        assert seen.waiting == {"limit": 2, "person": 1, "timer": 1, "worker": 1, "tasks": 3}
        assert seen.limits == [LimitQueue("rate of the tool scarce", 1, 3600, 2)]
        assert (seen.ended["completed"], sum(seen.ended.values())) == (0, 1)
        assert await operator.found(under=seen.limits[0].limit) == await operator.found(waits_for="limit") == held[::-1]
        assert await operator.found(waits_for="limit", text="one") == held[:1]
        assert await operator.found(waits_for="person") == [asking]
        assert await operator.found(waits_for="worker") == [ready]
        assert await operator.found(under="rate of the tool look") == []

        for key in list(world.requests):
            world.decide(key, "answer", answer="Yes")
        assert "person" not in (await operator.overview()).waiting
        deserted = Operator(world)
        seen = await deserted.overview()
        assert (seen.waiting["blocked"], seen.limits) == (len(await deserted.found(status="blocked")), [])
        assert await deserted.found(waits_for="blocked") == await deserted.found(status="blocked") != []


async def test_workers_are_listed_with_their_state_and_what_they_lack(project):
    async with project(AGENTS) as world:
        operator, code = Operator(world), code_of(world.catalog)
        await operator.hear("a", [route for route, name in code.items() if name != "the tool look"], slots=8)
        await operator.hear("b", code, state="stuck", attempts=(AttemptId("hog", 2, 1),))
        await operator.hear("c", code)
        await operator.hear("d", (), slots=1)
        await operator.hear("e", code, slots=8)
        await operator.hear("e", (), state="gone")
        seen = await operator.overview()
        assert [worker.state for worker in seen.workers] == ["ready", "stuck", "draining", "quarantine"]
        assert [seen.code[place] for place in seen.workers[0].lacks] == ["the tool look"]
        assert (seen.workers[1].busy, seen.workers[1].tasks) == (1, [HeldTask("hog", 2)])


async def test_buckets_tell_the_first_keys_apart_and_add_up_to_the_total(project):
    async with project(AGENTS) as world:
        began = world.now
        for minute, user in [*((0, user) for user in "abcdefg"), (2, "g"), (2, "g"), (2, None)]:
            world.now = began + 60 * minute
            await world.result(await world.delegate("looker", "1", labels=user and {"user": user}))

        async def buckets(by, every=60, **period):
            report = await world.history.spend.report(SpendRequest(by, **period, every=every))
            return {each.start[11:19]: {r.key: r.usage.tool_calls for r in each.rows} for each in report.buckets}

        period = {"since": at(began), "until": at(began + 180)}
        assert await buckets("user", **period) == {
            "08:00:00": dict.fromkeys("abcde", 1) | {None: 2},
            "08:02:00": {None: 3},
        }
        assert await buckets("agent", **period) == {"08:00:00": {"looker": 7}, "08:02:00": {"looker": 3}}
        assert await buckets("model", 180, **period) == {"08:00:00": {None: 10}}
        for fix, period in ("needs `since`", {}), ("larger `every`", {"since": at(0)}):
            with pytest.raises(RetinueError, match=fix):
                await buckets("agent", **period)
