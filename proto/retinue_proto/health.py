"""What a replica says of itself to `retinue doctor`."""

import msgspec


class ReplicaHealth(msgspec.Struct, frozen=True):
    service: str
    host: str
    pid: int
    impairments: list[str]
    clock_skew: float  # How many seconds its machine's clock is ahead of the broker's.
