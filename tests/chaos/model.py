"""The script of the scripted model server. It takes an order through the clerk's calls, or a turn in a thread."""

import json
import random
import re
import threading
import time
from collections import Counter, defaultdict

from chaos.talks import ids_in
from retinue.testing import ScriptedFailure, ScriptedReply

LATENCY_SECONDS = 0.2  # So that faults often land inside a request.


class Script:
    def __init__(self, seed):
        self.requests = Counter()  # By order.
        self.asked = defaultdict(list)  # The messages of each request in a thread, by the last of them.
        self.failures = 0  # Any other refusal by the server is of a request that was not valid.
        self._seed, self._lock = seed, threading.Lock()

    def __call__(self, request):
        if heard := ids_in(request.user_text):
            return self._converse(request, heard)
        order = re.search(r"order-\d+", request.user_text)[0]
        with self._lock:
            self.requests[order] += 1
            is_first = self.requests[order] == 1
        time.sleep(LATENCY_SECONDS)
        if is_first and (draw := random.Random(f"{self._seed}/{order}").random()) < 0.12:
            with self._lock:
                self.failures += 1
            return ScriptedFailure(503 if draw < 0.1 else 429)
        if not request.tools:
            return f"noted {order}"
        if request.turn < 2:
            tools = [("reserve", "ship"), ("charge",)][request.turn]
            return ScriptedReply(calls=[(tool, {"order": order}) for tool in tools])
        return json.dumps(["rejected" if "rejected" in told else told for _, told in request.tool_results])

    def _converse(self, request, heard):
        """No two replies are alike, so a follower that keeps any of a lost one is found out."""
        with self._lock:
            self.asked[heard[-1]].append(heard)
            number = len(self.asked[heard[-1]])
        is_broken = number < 3 and random.Random(f"{self._seed}/{heard[-1]}/{number}").random() < 0.1
        fault, pause = "break" if is_broken else None, LATENCY_SECONDS / 2
        if request.body["messages"][-1]["role"] == "user":
            calls = [("visit", {"order": heard[-1], "seconds": LATENCY_SECONDS})]
            return ScriptedReply(
                pieces=[f"Reply {number}: ", pause, "one ", pause, "moment."], calls=calls, fault=fault
            )
        pieces = [f"Reply {number}: ", pause, "I heard ", pause, " ".join(heard), pause, "."]
        return ScriptedReply(pieces=pieces, fault=fault)
