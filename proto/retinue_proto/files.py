"""A file in the Object Store."""

from retinue_proto.base import Blob, Message


class StoredFile(Message, frozen=True):
    name: str
    media_type: str
    file_id: str  # The SHA-256 of its bytes.
    size: int

    @property
    def blob(self) -> Blob:
        return Blob(self.file_id, self.size)
