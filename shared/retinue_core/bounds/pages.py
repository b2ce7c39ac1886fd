"""Cut a list of things to the size of a page."""

import bisect
import itertools
from collections.abc import Iterable

from retinue_proto import limits


def fitting(sizes: Iterable[int]) -> int:
    """How many of the first fit. One that is too large stands alone."""
    return max(bisect.bisect(list(itertools.accumulate(sizes)), limits.PAGE_BYTES), 1)
