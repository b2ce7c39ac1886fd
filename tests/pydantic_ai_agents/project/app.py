"""An agent that refunds with a person's approval. Its tools write to the test's ledger."""

import json
import os
import sys
from dataclasses import dataclass
from pathlib import Path

from pydantic_ai import Agent, RunContext

import retinue


@dataclass
class Case:
    ledger: str
    order: str = ""


support = Agent("openai-chat:scripted", name="support", deps_type=Case, defer_model_check=True)


def note(case, what):
    with (Path(os.environ["LEDGER"]) / case.ledger).open("a") as ledger:
        ledger.write(json.dumps(what) + "\n")
    return what


@support.tool
def find_order(ctx: RunContext[Case]) -> str:
    ctx.deps.order = "A-1"
    return note(ctx.deps, "found by a child" if "isolated" in sys.argv[0] else "found")


@support.tool(requires_approval=True)
def refund(ctx: RunContext[Case], amount: int) -> str:
    return note(ctx.deps, f"refunded {amount} on {ctx.deps.order}")


app = retinue.App()
app.pydantic_agent(support, tools={"find_order": {"effect": "read", "isolate": True}, "refund": {"effect": "once"}})
