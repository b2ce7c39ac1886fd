"""Cut a list of things to the size of a page."""

import bisect
import itertools
from collections.abc import Iterable

from retinue_proto import limits


def fitting(sizes: Iterable[int]) -> int:
    """How many items from the start fit on a page. It is at least one, however large that is."""
    return max(bisect.bisect(list(itertools.accumulate(sizes)), limits.PAGE_BYTES), 1)
