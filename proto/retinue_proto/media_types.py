"""What kind of content a file has."""

import functools
import re

UNKNOWN = "application/octet-stream"
PDF = "application/pdf"
MEDIA_TYPE = re.compile(r"[\w.+-]{1,127}/[\w.+-]{1,127}(;[ -~]{0,127})?", re.ASCII)
# The types that a model is sent as such, each with how its bytes begin.
FOR_MODELS = {
    "image/png": re.compile(rb"\x89PNG\r\n"),
    "image/jpeg": re.compile(rb"\xff\xd8\xff"),
    "image/gif": re.compile(rb"GIF8[79]a"),
    "image/webp": re.compile(rb"RIFF....WEBP", re.DOTALL),
    PDF: re.compile(rb"%PDF-"),
}


def essence(media_type: str) -> str:
    return media_type.partition(";")[0].strip().lower()


def for_models(media_type: str, content: bytes) -> str | None:
    """The bytes come first, since a provider refuses a JPEG that is called a PNG."""
    declared = essence(media_type)
    return _by_content(content) or (declared if declared in FOR_MODELS and content else None)


def guessed(name: str, content: bytes = b"") -> str:
    is_text = content and b"\0" not in content[:8192]
    return _by_content(content) or _by_suffix().get(
        name.rpartition(".")[2].lower(), "text/plain" if is_text else UNKNOWN
    )


def suffix_of(media_type: str) -> str:
    return next((f".{suffix}" for suffix, kind in _by_suffix().items() if kind == essence(media_type)), "")


def _by_content(content: bytes) -> str | None:
    return next((kind for kind, start in FOR_MODELS.items() if start.match(content)), None)


@functools.cache
def _by_suffix() -> dict[str, str]:
    """Python's own table, and not the machine's, so that all workers agree."""
    import mimetypes

    loose, strict = mimetypes.MimeTypes().types_map
    return {suffix[1:]: kind for suffix, kind in (strict | loose).items()}
