"""A support desk's tools. `chat.py` runs it. The customers and their orders are made up.

Refunds are written to refunds.db in the working directory, or to the file that $REFUNDS_DB names.
"""

import json
import os
import sqlite3
from contextlib import closing
from pathlib import Path
from typing import Any

import retinue

ORDERS = json.loads((Path(__file__).parent / "orders.json").read_text())

app = retinue.App()


@app.tool(effect="read")
def find_order(order: str, call: retinue.ToolCall) -> dict[str, Any]:
    """Look one of this customer's orders up by its number, such as A-1001."""
    # The request's context says who the customer is. No model sees it, so no message can change it.
    own = ORDERS.get(call.context.get("customer"), {})
    if order not in own:
        raise retinue.NotDone(f"This customer has no order {order}.")
    return {"order": order, **own[order]}


@app.tool(effect="once")
def refund(order: str, amount: int, call: retinue.ToolCall) -> str:
    """Pay back some or all of one of this customer's orders, in whole dollars."""
    paid = find_order(order, call)["paid"]
    call.progress(f"Paying back ${amount}")
    with closing(sqlite3.connect(os.environ.get("REFUNDS_DB", "refunds.db"))) as books, books:
        books.execute("CREATE TABLE IF NOT EXISTS refunds (key TEXT PRIMARY KEY, order_number TEXT, amount INTEGER)")
        # If a crash cuts this call off and a person has it run again, the key is the same, so it pays once.
        books.execute("INSERT OR IGNORE INTO refunds VALUES (?, ?, ?)", (call.key, order, amount))
        [total] = books.execute("SELECT sum(amount) FROM refunds WHERE order_number = ?", (order,)).fetchone()
        if amount <= 0 or total > paid:
            raise retinue.NotDone(f"Refunds on {order} must be positive, and can come to ${paid} at most.")
    return f"Refunded ${amount} on {order}."
