"""Find text that was meant as a placeholder, but is in another template language's spelling."""

import re
from collections.abc import Iterator

from retinue_core.missions.templates import PLACEHOLDER

_NAME = r"\s*([^\W\d][\w.-]{0,256})\s*"
_SPELLINGS = (
    rf"\{{\{{\{{{_NAME}\}}\}}\}}",  # It is filled, but one pair of braces stays.
    rf"""\{{\{{\s*["']{_NAME}["']\s*\}}\}}""",
    rf"\{{ \{{{_NAME}\}} \}}",
    rf"[$#%]?\{{{{1,2}}%?{_NAME}(?:![rs]|:[^\s{{}}]{{1,16}})?%?\}}{{1,2}}",
    rf"｛{{1,2}}{_NAME}｝{{1,2}}",
    rf"<{{1,2}}(?:%=)?{_NAME}%?>{{1,2}}",
    rf"\[\[{_NAME}\]\]",
    rf"[$%]\({_NAME}\)s?",
    r"%([^\W\d]\w{0,256})%",
    r"\$([^\W\d]\w{0,256}(?:\.\w{1,256}){0,8})",
)
# A true placeholder is matched only to be passed over, with a sign before it, as a price has.
_ANY = re.compile("|".join((_SPELLINGS[0], f"[$#%]?{PLACEHOLDER.pattern}", *_SPELLINGS[1:])))
_PLACEHOLDER_GROUP = 2


def near_misses(text: str) -> Iterator[tuple[str, list[str]]]:
    """Each as it is written, with the names between its dots."""
    closed_tags = set(re.findall(r"</([\w.-]+)>", text))
    for match in _ANY.finditer(text):
        assert match.lastindex
        name = match[match.lastindex]
        is_tag = match[0] == f"<{name}>" and name in closed_tags
        if match.lastindex != _PLACEHOLDER_GROUP and not is_tag:
            yield match[0], name.split(".")
