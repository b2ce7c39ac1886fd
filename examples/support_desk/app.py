"""A support desk: triage hands each conversation to billing or shipping, and a large refund waits for a person.

    retinue delegate triage "My chair, order A-1002, never came. I want my money back." --project examples/support_desk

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
def find_order(order: str) -> dict[str, Any]:
    """Look an order up by its number, such as A-1001."""
    if order not in ORDERS:
        raise LookupError(f"There is no order {order}.")
    return ORDERS[order]


@app.tool(effect="idempotent")
def refund(order: str, amount: int, key: retinue.CallKey) -> str:
    """Pay back some or all of an order, in whole dollars."""
    paid = find_order(order)["paid"]
    with closing(sqlite3.connect(os.environ.get("REFUNDS_DB", "refunds.db"))) as books, books:
        books.execute("CREATE TABLE IF NOT EXISTS refunds (key TEXT PRIMARY KEY, order_number TEXT, amount INTEGER)")
        # The key is the same on every attempt of this call, which is what makes it safe to run again.
        books.execute("INSERT OR IGNORE INTO refunds VALUES (?, ?, ?)", (key, order, amount))
        [total] = books.execute("SELECT sum(amount) FROM refunds WHERE order_number = ?", (order,)).fetchone()
        if amount <= 0 or total > paid:
            raise ValueError(f"Refunds on {order} must be positive, and can come to {paid} at most.")
    return f"Refunded {amount} on {order}."
