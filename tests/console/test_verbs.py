"""The table of verbs is what a running system serves, on the broker and over HTTP."""

import asyncio
import contextlib
import inspect
import re
from types import SimpleNamespace

import msgspec
import pytest

import retinue
from retinue_compiler.agents import AgentVerbs
from retinue_compiler.controls import ControlVerbs
from retinue_compiler.files import FileVerbs
from retinue_compiler.retries import RetryVerbs
from retinue_compiler.schedules import ScheduleVerbs
from retinue_compiler.threads import ThreadVerbs
from retinue_compiler.verbs import StartVerbs
from retinue_core.bus.calls import call
from retinue_core.bus.connection import Bus
from retinue_core.config.local import locate
from retinue_core.config.settings import Settings
from retinue_core.service.api import serve_verbs
from retinue_proto import api, limits, verbs
from retinue_proto.base import RetinueError
from support.plain import connect
from support.waiting import until

# Enough to fill in what each request requires.
FIELDS = {"session": "nobody", "id": "nobody-1", "task": 1, "decision": "approve", "token": "rt_wrong"}
FIELDS |= {"thread": "nobody"}


def other_compiler_verbs():
    threads, schedules = ThreadVerbs(None, None, None), ScheduleVerbs(None, None, None, None, None)
    return RetryVerbs(None, None, None, None), FileVerbs(None, None), AgentVerbs(None), threads, schedules


async def test_each_service_lists_its_public_verbs_and_no_others(stores):
    for service in {verb.service for verb in verbs.PUBLIC}:
        info = msgspec.json.decode(await stores.bus.request(f"$SRV.INFO.retinue-{service}", b""))
        owned = [f"retinue.api.{verb.name}" for verb in verbs.PUBLIC if verb.service == service]
        assert sorted(endpoint["subject"] for endpoint in info["endpoints"]) == sorted(owned)


@pytest.mark.parametrize("verb", verbs.VERBS.values(), ids=lambda verb: verb.name)
async def test_a_verb_is_served_to_those_whom_the_table_names(verb, system, stores, http):
    fields = verb.request.__struct_fields__
    reply = await stores.bus.request(verb.subject(stores.names), b'{"no such field": 1}', timeout=10)
    assert f"`{verb.name}` takes a JSON object with: {', '.join(fields)}." in reply.decode()

    async with connect(system.runtime.nats_url) as plain:
        if verb.access == "services":
            await plain.nats.publish(verb.subject(stores.names), b"{}")
            await until(lambda: "permissions violation" in str(plain.nats.last_error))
        else:
            reply = await plain.api(verb.name, **{name: FIELDS[name] for name in fields if name in FIELDS})
            is_forbidden = reply.get("error", {}).get("code") == "forbidden"
            required = {field.name for field in msgspec.structs.fields(verb.request) if field.required}
            assert (is_forbidden, verb.access == "token") == ("token" in fields, "token" in required)

    for method in ("GET", "POST"):
        response = await http.request(method, f"/api/{verb.name}", params={"no": 1}, json={"no": 1})
        assert response.status_code == (404 if not verb.http else 400 if method == verb.http else 405)


def test_the_client_calls_every_public_verb_but_the_one_for_signing_in():
    source = inspect.getsource(retinue.Client) + inspect.getsource(retinue.watch)
    called = {getattr(verbs, name) for name in re.findall(r"\bverbs\.([A-Z_]+)", source)}
    assert called == set(verbs.PUBLIC) - {verbs.TOKEN_CHECK}


async def test_a_service_does_not_start_without_exactly_one_handler_for_each_verb():
    starts = StartVerbs(None, None, None, None)
    controls = ControlVerbs(SimpleNamespace(bus=None, blobs=None), None, None, None)
    others = other_compiler_verbs()
    with pytest.raises(
        LookupError, match=r"Missing: \['session.abort', 'session.pause', 'session.resume', 'session.send'\]"
    ):
        await serve_verbs(None, "compiler", starts, *others)
    with pytest.raises(LookupError, match=r"Missing: \[\]. Extra: \['session.abort'"):
        await serve_verbs(None, "compiler", starts, *others, controls, controls)


async def test_a_compiler_that_is_full_of_starts_still_takes_controls(system, monkeypatch):
    monkeypatch.setattr(limits, "CONCURRENT_CALLS", 1)
    entered, released = asyncio.Event(), asyncio.Event()

    async def admit(size):
        entered.set()
        await released.wait()
        raise RetinueError("overloaded", "No room.")

    # In a namespace of its own, so that the system's compiler answers none of these calls.
    settings = msgspec.structs.replace(locate(Settings(data=str(system.data)), as_service=True), namespace="flooded")
    bus, start = await Bus.connect(settings, "test"), api.DelegateRequest("clerk", "Hello")
    async with contextlib.AsyncExitStack() as stack:
        stack.push_async_callback(bus.close)
        service = SimpleNamespace(bus=bus, tasks=await stack.enter_async_context(asyncio.TaskGroup()))
        starts = StartVerbs(None, None, None, SimpleNamespace(admit=admit))
        controls = ControlVerbs(SimpleNamespace(bus=bus, blobs=None), None, None, None)
        await serve_verbs(service, "compiler", starts, controls, *other_compiler_verbs())
        await bus.publish(verbs.DELEGATE.subject(bus.names), msgspec.json.encode(start))
        await entered.wait()
        with pytest.raises(RetinueError, match="Too many calls"):
            await call(bus, verbs.DELEGATE, start)
        for verb in (verbs.SESSION_ABORT, verbs.SESSION_PAUSE, verbs.SESSION_RESUME):
            with pytest.raises(RetinueError, match="A session id must be"):
                await call(bus, verb, verb.request("not an id"))
        released.set()
