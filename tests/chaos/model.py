"""The script of the scripted model server. It takes an order through the same calls as the clerk does."""

import json
import random
import re
import threading
import time
from collections import Counter

from retinue.testing import ScriptedFailure, ScriptedReply

LATENCY_SECONDS = 0.2  # So that faults often land inside a request.


class Script:
    def __init__(self, seed):
        self.requests = Counter()  # By order.
        self._seed, self._lock = seed, threading.Lock()

    def __call__(self, request):
        order = re.search(r"order-\d+", request.user_text)[0]
        with self._lock:
            self.requests[order] += 1
            is_first = self.requests[order] == 1
        time.sleep(LATENCY_SECONDS)
        if is_first and (draw := random.Random(f"{self._seed}/{order}").random()) < 0.12:
            return ScriptedFailure(503 if draw < 0.1 else 429)
        if not request.tools:
            return f"noted {order}"
        if request.turn < 2:
            tools = [("reserve", "ship"), ("charge",)][request.turn]
            return ScriptedReply(calls=[(tool, {"order": order}) for tool in tools])
        return json.dumps(["rejected" if "rejected" in told else told for _, told in request.tool_results])
