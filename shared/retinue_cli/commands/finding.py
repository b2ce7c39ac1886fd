"""`retinue agents` and `retinue spend`: what is deployed, and what it has cost."""

from typing import TYPE_CHECKING, Annotated

from typer import Option

from retinue_cli.commands.options import Data, Json, Since, Until, target
from retinue_cli.output import counted, report, report_either, report_json, say, table
from retinue_core.formats.money import dollars
from retinue_proto import limits

if TYPE_CHECKING:
    from retinue_proto.finding import SpendRow

_BY = "agent, model, or a label's key. Write label:agent for a label that is called agent."


def spend(
    by: Annotated[str, Option(metavar="WHAT", help=_BY)] = "agent",
    since: Since = None,
    until: Until = None,
    data: Data = None,
    json: Json = False,
) -> None:
    """Add up what sessions have used, by agent, model or label."""
    answer = target(data).call(lambda client: client.spend(by, since=since, until=until))
    if json:
        return report_json(answer)
    if not answer.rows:
        return say(f"Nothing has been spent{' in that period' if since or until else ''}.")
    head = by.upper(), "REQUESTS", "TOOL CALLS", "INPUT TOKENS", "OUTPUT TOKENS", "COST", "NOT IN THE COST"
    rows = [_cells("(none)" if row.key is None else row.key, row) for row in answer.rows]
    report(table([head, *rows, _cells("(total)", answer.total)]))
    if answer.is_cut:
        say(f"These are the costliest {limits.PAGE_ITEMS:,}. The total counts the others too.")
    if by != "model" and answer.rows[0].key is None:
        say(f"No session that has spent anything has the label {by!r}. --by takes {_BY}")
    if answer.total.unpriced.models:
        say("To have a model's cost counted from now on, give it a `price` in retinue.yaml.")
    return None


def agents(data: Data = None, json: Json = False) -> None:
    """List the deployed agents and missions. --json has their schemas too."""
    answer = target(data).call(lambda client: client.agents())
    rows = [(agent.name, f"{agent.runtime} agent", _opening(agent.description)) for agent in answer.agents]
    rows += [(mission.name, "mission", _opening(mission.description)) for mission in answer.missions]
    report_either(json, answer, table([("NAME", "KIND", "DESCRIPTION"), *rows]))


def _cells(key: str, row: "SpendRow") -> tuple[str, ...]:
    usage, unpriced = row.usage, row.unpriced
    counts = usage.requests, usage.tool_calls, usage.input_tokens, usage.output_tokens
    part = f"{counted(unpriced.requests, 'request')}, {counted(unpriced.total_tokens, 'token')}"
    left_out = f"{part} of {', '.join(unpriced.models) or 'unknown models'}" if unpriced.requests else "-"
    return key, *(f"{count:,}" for count in counts), dollars(usage.cost_usd), left_out


def _opening(description: str) -> str:
    return description.strip().partition("\n")[0] or "-"
