"""A file in the Object Store, and how a value is seen to refer to one."""

import re

from retinue_proto.base import Blob, Message, RetinueError

FILE_ID = re.compile("[0-9a-f]{64}")
# In JSON, in JSON that is quoted in JSON, and in a tag's attribute.
_MENTION = re.compile(rb"""file_id[\\"':= ]{1,20}([0-9a-f]{64})""")


class StoredFile(Message, frozen=True):
    name: str
    media_type: str
    file_id: str  # The SHA-256 of its bytes.
    size: int
    # What a model's cost follows from. 0: unknown.
    pages: int = 0
    pixels: int = 0

    @property
    def blob(self) -> Blob:
        return Blob(self.file_id, self.size)


def file_ids_in(content: bytes) -> list[str]:
    """Every id that `content` may refer to, each once."""
    if b"file_id" not in content:
        return []
    return list(dict.fromkeys(found.decode() for found in _MENTION.findall(content)))


def no_such_file(file_id: str, kind: str = "file") -> RetinueError:
    return RetinueError("missing", f"There is no {kind} with the id {file_id}. Check the id, or upload it again.")
