"""What the scripted model server says when there is no key: a few rules on keywords, with no model behind them."""

import json
import re

from retinue.testing import ScriptedReply, ScriptedRequest


def reply(request: ScriptedRequest) -> ScriptedReply:
    orders = re.findall(r"A-\d+", request.user_text.upper())
    if not orders:
        return say("Which order is it about? Its number looks like A-1001.")
    order, latest = orders[-1], request.user_text.rpartition("\n\n")[2]
    wants_money = re.search("return|refund|money", latest, re.IGNORECASE)
    if ("refund" if wants_money else "find_order") not in request.tools:
        return say("", ("handoff", {"agent": "billing" if wants_money else "shipping"}))

    last = (request.body.get("messages") or request.body["input"])[-1]  # In either of OpenAI's formats.
    tool, told = ("", "") if last.get("role") == "user" else request.tool_results[-1]
    if tool in ("", "handoff"):
        return say("", ("find_order", {"order": order}))
    if told.startswith('{"error"'):
        return say("I could not make that refund." if tool == "refund" else f"I cannot find {order} among your orders.")
    if tool == "refund":
        return say(f"{told} It goes back to the card that you paid with.")

    found = json.loads([result.content for result in request.tool_results if result.name == "find_order"][-1])
    refund = "refund", {"order": order, "amount": found["paid"]}
    if tool == "wait_for_signal":
        return say("The carrier has your parcel. I am asking a colleague to approve the refund.", refund)
    if wants_money and found["status"] == "lost":
        return say("That parcel is lost. I am asking a colleague to approve the refund.", refund)
    if wants_money and found["status"] == "delivered":
        wait = "wait_for_signal", {"name": "parcel_scanned", "timeout": "14d"}
        return say("Please hand the parcel to the carrier. I will refund it once they have scanned it.", wait)
    return say(f"Your {found['item'].lower()}, {order}, is {found['status']}. {found['tracking']}.")


def say(text: str, *calls: tuple[str, dict[str, object]]) -> ScriptedReply:
    """Word by word, so that the reply is seen to stream."""
    return ScriptedReply(pieces=[piece for word in re.findall(r"\S+\s*", text) for piece in (word, 0.03)], calls=calls)
