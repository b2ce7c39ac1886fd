"""Replies that only their caller can read. Any client of an account can subscribe to the others' inboxes.

The caller sends a new key with each call, and no client can subscribe to calls.
"""

import base64
import os
import re

from retinue_proto.base import RetinueError


def new_key() -> str:
    return base64.urlsafe_b64encode(os.urandom(32)).decode()


def is_key(text: str) -> bool:
    return re.fullmatch("[A-Za-z0-9_-]{43}=", text) is not None


def seal(key: str, reply: bytes) -> bytes:
    from cryptography.fernet import Fernet  # Most commands never need it.

    return Fernet(key).encrypt(reply)


def unseal(key: str, reply: bytes) -> bytes:
    """A service of the first release sends plain JSON, as does one that refuses a call before it reads it."""
    from cryptography.fernet import Fernet, InvalidToken

    try:
        return reply if reply.startswith(b"{") else Fernet(key).decrypt(reply)
    except InvalidToken:
        raise RetinueError("unavailable", "The reply was not to this call. Try again.") from None
