"""Run a format's project on its data."""

import contextlib

from retinue.testing import ScriptedModelServer, ScriptedReply
from support.system import BreakableSystem

FIRST_CALLS = {
    "You are the lead.": ("delegate", {"agent": "payer", "task": "Pay order M"}),
    "You are the payer.": ("pay", {"order": "M"}),
    "You are the banker.": ("credit", {"amount": 5}),
}


def script(request):
    if request.tool_results:
        return f"Saw {request.tool_results[-1].content}"
    calls = [call for prompt, call in FIRST_CALLS.items() if prompt in request.instructions]
    return ScriptedReply(calls=calls) if calls else "A thought"


@contextlib.contextmanager
def running(folder, data):
    with ScriptedModelServer(script) as server:
        env = {"OPENAI_BASE_URL": f"{server.url}/v1", "OPENAI_API_KEY": "scripted-placeholder"}
        with BreakableSystem(folder / "project", data=data, env=env) as system:
            yield system, server
