"""Every session id that was ever taken, and by which request. Also the keys of signals, and what a line remembers.

This alone grows for good, so an id takes 20 bytes: a hash of it, then the start of the request's fingerprint.
"""

import hashlib

import msgspec

_KEY_BYTES = 12  # Among a billion ids, the chance that any two collide is under one in 10^11.
_OWNER_BYTES = 8
_BUCKETS = 1024


class UsedIds(msgspec.Struct):
    buckets: dict[int, bytearray] = {}

    def add(self, session: str, fingerprint: bytes) -> None:
        number, key = _place(session)
        self.buckets.setdefault(number, bytearray()).extend(key + _owner(fingerprint))

    def is_owned_by(self, session: str, fingerprint: bytes) -> bool | None:
        """None if the id is free."""
        number, key = _place(session)
        bucket = self.buckets.get(number, b"")
        start = bucket.find(key)
        return None if start < 0 else bucket.startswith(_owner(fingerprint), start + _KEY_BYTES)

    def add_signal(self, session: str, key: str) -> None:
        self.add(f"signal {session} {key}", b"")

    def has_signal(self, session: str, key: str) -> bool:
        return self.is_owned_by(f"signal {session} {key}", b"") is not None


def _place(session: str) -> tuple[int, bytes]:
    digest = hashlib.sha256(session.encode()).digest()
    return int.from_bytes(digest[-2:]) % _BUCKETS, digest[:_KEY_BYTES]


def _owner(fingerprint: bytes) -> bytes:
    return fingerprint[:_OWNER_BYTES].ljust(_OWNER_BYTES)
