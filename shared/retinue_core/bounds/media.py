"""Count a PDF's pages and an image's pixels. The bytes are a stranger's, so the parsers run under limits."""

import contextlib
import io
import logging
import threading

from cachetools import LRUCache, cached

from retinue_core.bounds.processes import Limited, OverLimit
from retinue_proto import limits
from retinue_proto.files import StoredFile
from retinue_proto.media_types import PDF

MEASURE_SECONDS = 2.0


def measured(name: str, media_type: str, file_id: str, content: bytes) -> StoredFile:
    """It blocks the first time for each file, so call it through `off_the_loop`."""
    count = _count(file_id, media_type == PDF, content)
    return StoredFile(name, media_type, file_id, len(content), *((count, 0) if media_type == PDF else (0, count)))


@cached(LRUCache(4096), key=lambda file_id, is_pdf, _: (file_id, is_pdf), lock=threading.Lock())
def _count(file_id: str, is_pdf: bool, content: bytes) -> int:
    """0 if it cannot be told, as of a damaged file or one with a password."""
    warm_up, count = (_import_pypdf, _pages) if is_pdf else (_import_imagesize, _pixels)
    with contextlib.suppress(OverLimit, RuntimeError):
        return Limited(MEASURE_SECONDS, 2 * limits.CHECK_MEMORY, warm_up).run(count, content)
    return 0


def _import_pypdf() -> None:
    import pypdf

    logging.getLogger(pypdf.__name__).disabled = True


def _import_imagesize() -> None:
    import imagesize  # type: ignore[import-untyped]  # noqa: F401


def _pages(content: bytes) -> int:
    import pypdf

    return len(pypdf.PdfReader(io.BytesIO(content)).pages)


def _pixels(content: bytes) -> int:
    import imagesize

    width, height = imagesize.get(io.BytesIO(content))
    return int(max(width, 0) * max(height, 0))
