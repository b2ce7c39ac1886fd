"""A user who sends a session numbered signals, gives up on slow answers, and sends some again."""

import asyncio
import random
from collections import Counter

from retinue_proto import subjects
from retinue_proto.base import RetinueError

LISTENER = "listener"
SIGNALS = 12


class Signaller:
    def __init__(self, number, seed):
        self.name, self._chance = f"listen-{number}", random.Random(f"{seed}/signals/{number}")
        self.result, self.problems, self.counts = None, [], Counter()

    async def run(self, client, publisher):
        chance = self._chance
        if chance.random() < 0.5:  # Its first signals may then come before its session.
            subject, headers = publisher.names.delegate(LISTENER), {subjects.SESSION_HEADER: self.name}
            await publisher.bus.persist(lambda: publisher.append(subject, str(SIGNALS).encode(), headers))
        else:
            await client.delegate(LISTENER, str(SIGNALS), session=self.name)
        for number in range(SIGNALS):
            await self._send(client, number)
            if chance.random() < 0.3:
                await self._send(client, chance.randint(0, number))
            await asyncio.sleep(chance.choice([0, 0, 0.3, 1]))
        self.result = await client.result(self.name)

    async def _send(self, client, number):
        while True:
            self.counts["sends of signals"] += 1
            try:
                async with asyncio.timeout(self._chance.choice([0.01, 2, 15])):
                    return await client.send(self.name, "number", number, key=f"key-{number}")
            except TimeoutError:
                self.counts["sends that were given up"] += 1
            except RetinueError as error:
                return self.problems.append(f"signal {number} of {self.name} was refused: {error!r}")

    def check(self):
        is_right = self.result and self.result.result == list(range(SIGNALS))
        self.counts["signals received in order"] += SIGNALS if is_right else 0
        return self.problems + ([] if is_right else [f"{self.name} has the wrong result: {self.result}"])
