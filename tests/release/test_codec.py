"""The envelope opens every earlier format, and refuses a later one."""

import msgspec
import pytest

from retinue_proto import codec
from retinue_proto.base import Blob
from retinue_proto.catalog import Lease

BLOB = Blob("a" * 64, 5)
encode = msgspec.msgpack.encode


def test_records_are_written_in_format_2():
    assert codec.pack(Lease("me")) == b"\x92\x02\x81\xa6holder\xa2me"
    assert codec.format_of(codec.pack_stored(BLOB)) == 2


@pytest.mark.parametrize("known", range(1, codec.FORMAT + 1))
def test_every_format_so_far_opens(known):
    plain, stored = encode((known, Lease("me"))), encode((known, BLOB, True))
    assert codec.unpack(plain, Lease) == Lease("me")
    assert codec.unpack_or_blob(stored, Lease) == BLOB
    assert (codec.is_plain(plain), codec.is_plain(stored)) == (True, False)
    assert codec.format_of(plain) == codec.format_of(stored) == known


@pytest.mark.parametrize("rest", [[None], [BLOB, True], ["of any shape", False, "with more"]])
def test_a_later_format_is_refused_and_never_passed_over_as_plain(rest):
    newer = encode((codec.FORMAT + 1, *rest))
    assert not codec.is_plain(newer)
    with pytest.raises(codec.NewerFormat, match=f"format {codec.FORMAT + 1}.*Upgrade"):
        codec.unpack(newer, Lease)
