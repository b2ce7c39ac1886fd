"""Sum up a traceback, which a log record holds as text."""

import re

_CHAINED = re.compile(r"\n\n(?:During handling of the above|The above exception was the direct cause).*:\n\n")
# A group's members stand behind a margin, which each level indents further. The first ends where the margin breaks.
_FIRST_OF_GROUP = re.compile(r"^( *)\+-\+-+ 1 -+\n((?:\1  (?!\+-[^+]).*\n?)+)", re.MULTILINE)


def headline(traceback: str) -> str:
    """The type of the error that was raised last, and the first line of its message. A group stands for its first."""
    last = _CHAINED.split(traceback)[-1]
    if last.lstrip().startswith(("+", "|")) and (member := _FIRST_OF_GROUP.search(last)):
        is_group = _FIRST_OF_GROUP.search(member[2])
        return headline(member[2] if is_group else re.sub(r"(?m)^ *\| ?", "", member[2]))
    lines = last.split("\n")
    start = next((n for n, line in enumerate(lines) if line[:1].strip() and not line.startswith("Traceback (")), 0)
    first, *rest = [line.strip() for line in lines[start:] if line.strip()] or [""]
    # A message may open with a line break, which leaves the type by itself.
    return " ".join([first, *rest[:1]]) if re.fullmatch(r"\S+:", first) else first
