"""An agent's task is a tool call in JSON, or a question. The tests make each minute here last a tenth of a second."""

import json

import retinue

app = retinue.App()


def pay(amount: int, memo: str = "") -> int:
    return amount


def ladder(**steps):
    return [{"at": at, "to": [person]} for person, at in steps.items()]


app.tool(name="refund", approval={"to": ["support"]})(pay)
app.tool(name="wire", approval={"to": ["support"], "deadline": "200h", "escalation": ladder(intern="20h")})(pay)
app.tool(name="quiet", approval={"escalation": "off", "escalation_reason": "Nobody else can judge it."})(pay)
app.tool(name="urgent", approval={"to": ["support"], "escalation": ladder(leads="2m", intern="100h")})(pay)
app.tool(name="brief", approval={"to": ["support"], "deadline": "6m"})(pay)
app.tool(name="outage", approval={"deadline": "2h", "escalation": ladder(leads="100m", intern="110m")})(pay)


async def act(ctx, brief):
    try:
        if brief.task.endswith("?"):
            return await ctx.ask_user(brief.task)
        tool, args = json.loads(brief.task)
        return await ctx.call(tool, **args)
    except retinue.TaskFailed as error:
        return error.code


app.agent("clerk")(act)
app.agent("senior", approvals={"deadline": "300h", "escalation": ladder(leads="30h")})(act)
app.agent("hasty", approvals={"escalation": ladder(leads="2m", intern="7m")}, ask_user={"timeout": "5m"})(act)
app.agent("patient", approvals={"escalation": ladder(leads="2m", intern="20h")})(act)


@app.agent("crowd")
async def crowd(ctx, brief):
    await ctx.join(ctx.ask_user(f"{n}?") for n in range(int(brief.task)))
