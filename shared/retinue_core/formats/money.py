"""Costs as people read them."""

import math


def dollars(amount: float) -> str:
    """With four decimals, and as many more as three significant digits take, so that no cost reads as nothing."""
    decimals = max(4, 2 - math.floor(math.log10(amount))) if 0 < amount < 1 else 4
    whole, _, fraction = f"{amount:.{decimals}f}".partition(".")
    return f"${whole}.{fraction[:4]}{fraction[4:].rstrip('0')}"
