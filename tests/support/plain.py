"""A client written from the manual alone. It imports nothing of Retinue."""

import asyncio
import contextlib
import json

import jsonpatch
import nats
import nats.errors

EMPTY = {"tasks": {}}


async def flush(connection):
    """Wait until the broker has all that was sent. nats-py writes a PING ahead of its buffer, so that takes two."""
    await connection.flush()
    await connection.flush()


class PlainClient:
    def __init__(self, connection):
        self.nats = connection

    async def api(self, verb, **request):
        inbox, body = await self.nats.subscribe(self.nats.new_inbox()), b""
        await self.nats.publish(f"retinue.api.{verb}", json.dumps(request).encode(), inbox.subject)
        try:
            while True:
                part = await inbox.next_msg(timeout=10)
                headers, body = part.headers or {}, body + part.data
                if headers.get("Status") == "503":
                    raise nats.errors.NoRespondersError
                if len(set(headers.get("Retinue-Part", "1/1").split("/"))) == 1:
                    return json.loads(body)
        finally:
            await inbox.unsubscribe()

    async def listen(self, subject, **options):
        """Once it returns, the subscription hears what any connection publishes."""
        subscription = await self.nats.subscribe(subject, **options)
        await flush(self.nats)
        return subscription

    async def publish(self, subject, body, headers=None):
        """Returns the id that JetStream's acknowledgement gives the request."""
        acknowledgement = json.loads((await self.nats.request(subject, body, timeout=10, headers=headers)).data)
        return f"s{acknowledgement['seq']}"

    async def run(self, subject, body, headers=None, session=None):
        results = await self.listen("retinue.result.*")
        assigned = await self.publish(subject, body, headers)
        while (result := await receive(results))["session"] != (session or assigned):
            pass
        await results.unsubscribe()
        return result


class PlainWatcher:
    """Folds served frames with jsonpatch. After a gap or a silence it watches again."""

    def __init__(self, client, session):
        self.client, self.session = client, session
        self.seq, self.value, self.root_replaces, self.ended, self.inbox = 0, EMPTY, 0, False, None

    async def open(self):
        if self.inbox:
            await self.inbox.unsubscribe()
        self.inbox = await self.client.nats.subscribe(self.client.nats.new_inbox())
        while True:
            with contextlib.suppress(nats.errors.Error):
                start = await self.client.api("graph.watch", session=self.session, inbox=self.inbox.subject)
                self.seq, self.value = start["seq"], start["value"]
                return
            await asyncio.sleep(0.05)

    async def read_one(self):
        try:
            message = await self.inbox.next_msg(timeout=5)
        except nats.errors.TimeoutError:
            return await self._watch_again()
        body = json.loads(message.data)
        if body.get("end"):
            self.ended = True
            return None
        if body.get("prev", body.get("sent")) != self.seq:
            return await self._watch_again()
        if "ops" in body:
            self.root_replaces += body["ops"][0]["path"] == ""
            self.seq, self.value = body["seq"], jsonpatch.apply_patch(self.value, body["ops"])
        return await message.respond(json.dumps({"seq": self.seq}).encode())

    async def read_to(self, seq):
        while self.seq < seq:
            await self.read_one()

    async def _watch_again(self):
        known = self.seq
        await self.open()
        self.root_replaces += self.seq != known


@contextlib.asynccontextmanager
async def connect(url):
    async def ignore(error):
        pass

    connection = await nats.connect(url, reconnect_time_wait=0.05, max_reconnect_attempts=-1, error_cb=ignore)
    try:
        yield PlainClient(connection)
    finally:
        await connection.close()


async def receive(subscription):
    return json.loads((await subscription.next_msg(timeout=40)).data)
