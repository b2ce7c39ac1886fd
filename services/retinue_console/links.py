"""Codes that stand for a token in a sign-in link, so that the token itself is never in an address."""

import secrets

from cachetools import TTLCache

from retinue_console.gateway import NotSignedIn
from retinue_proto import limits


class SignInCodes:
    """In memory only. A restart voids them, and the oldest make way when there are too many."""

    def __init__(self) -> None:
        self._tokens: TTLCache[str, str] = TTLCache(limits.SIGN_IN_CODES, limits.SIGN_IN_PERIOD)

    def issue(self, token: str) -> str:
        code = secrets.token_urlsafe(18)
        self._tokens[code] = token
        return code

    def redeem(self, code: str) -> str:
        if (token := self._tokens.pop(code, None)) is None:
            raise NotSignedIn("That link has been used, or has expired. `retinue console` prints a new one.")
        return token
