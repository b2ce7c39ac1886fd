"""Run a format's project on its data."""

import contextlib
import re

from retinue.testing import ScriptedModelServer
from retinue_worker.llm import summaries
from support.scripts import calls, told
from support.system import BreakableSystem

FIRST_CALLS = {
    "You are the lead.": ("delegate", {"agent": "payer", "task": "Pay order M"}),
    "You are the payer.": ("pay", {"order": "M"}),
    "You are the banker.": ("credit", {"amount": 5}),
    "You are the teller.": ("debit", {"amount": 7}),
}


def _talk(request):
    """It pays when it is asked to, and otherwise repeats all that it has been sent."""
    if request.user_text.endswith("Pay"):
        return calls(("pay", {"order": "T"}))
    return " ".join([*request.user_text.split(), *told(request)])


def _read(request):
    """It reads more pages than its window holds, and then pays. A summary lists the pages."""
    pages = sorted(set(re.findall(r"<page \d>", " ".join([request.user_text, *told(request)]))))
    if not request.tools or "paid R" in told(request):
        return " ".join(pages)
    return calls(("page", {"number": len(pages)}) if len(pages) < 4 else ("pay", {"order": "R"}))


def script(request):
    if "You are the talker." in request.instructions:
        return _talk(request)
    if "You are the reader." in request.instructions or request.instructions == summaries.INSTRUCTIONS:
        return _read(request)
    if request.tool_results:
        return f"Saw {request.tool_results[-1].content}"
    first = [call for prompt, call in FIRST_CALLS.items() if prompt in request.instructions]
    return calls(*first) if first else "A thought"


@contextlib.contextmanager
def running(folder, data):
    with ScriptedModelServer(script) as server:
        env = {"OPENAI_BASE_URL": f"{server.url}/v1", "OPENAI_API_KEY": "scripted-placeholder"}
        with BreakableSystem(folder / "project", data=data, env=env) as system:
            yield system, server
