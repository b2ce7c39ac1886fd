"""Judge an SPDX expression against a policy."""

import re
import tomllib
from collections import deque
from fnmatch import fnmatchcase

VERDICTS = ("denied", "review", "allowed")  # From worst to best.


class Policy:
    def __init__(self, text: str) -> None:
        rules = tomllib.loads(text)
        self._allowed: list[str] = rules["allowed"]
        self._denied: list[str] = rules["denied"]

    def judge(self, expression: str | None) -> str:
        """OR is a choice, so its best side counts. AND binds tighter, and its worst side counts."""
        if not expression:
            return "review"
        return self._any_of(deque(re.findall(r"[()]|[^\s()]+(?: WITH [^\s()]+)?", expression)))

    def _any_of(self, tokens: deque[str]) -> str:
        verdicts = [self._all_of(tokens)]
        while _take(tokens, "OR"):
            verdicts.append(self._all_of(tokens))
        return max(verdicts, key=VERDICTS.index)

    def _all_of(self, tokens: deque[str]) -> str:
        verdicts = [self._term(tokens)]
        while _take(tokens, "AND"):
            verdicts.append(self._term(tokens))
        return min(verdicts, key=VERDICTS.index)

    def _term(self, tokens: deque[str]) -> str:
        if _take(tokens, "("):
            verdict = self._any_of(tokens)
            _take(tokens, ")")
            return verdict
        licence = tokens.popleft()
        if any(fnmatchcase(licence, pattern) for pattern in self._denied):
            return "review" if " WITH " in licence else "denied"  # An exception may lift what was objected to.
        return "allowed" if any(fnmatchcase(licence, pattern) for pattern in self._allowed) else "review"


def _take(tokens: deque[str], expected: str) -> bool:
    if tokens and tokens[0] == expected:
        tokens.popleft()
        return True
    return False
