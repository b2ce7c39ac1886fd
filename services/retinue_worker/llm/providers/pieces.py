"""Of the text that a model writes, hand on only what is sure to begin the text of its reply."""

from pydantic_ai import messages, models
from pydantic_ai._special_tokens import _StreamedTextRestorer
from pydantic_ai._text_tag_scanner import TagEnd, TagSpec, Text, TextTagScanner
from pydantic_ai.profiles import DEFAULT_THINKING_TAGS

from retinue_worker.llm.completions import storable
from retinue_worker.llm.requests import OnText


def text_of(event: messages.ModelResponseStreamEvent) -> str:
    if isinstance(event, messages.PartDeltaEvent) and isinstance(event.delta, messages.TextPartDelta):
        return storable(event.delta.content_delta)
    if isinstance(event, messages.PartStartEvent) and isinstance(event.part, messages.TextPart):
        return storable(event.part.content)
    return ""


def as_the_library_reads(on_text: OnText, sdk: models.Model, has_tags: bool) -> OnText:
    """For text straight from the wire. The library takes thinking tags out of it, and its joiners in control tokens."""
    restorer = _StreamedTextRestorer() if sdk._restores_special_tokens else None
    scanner = TextTagScanner([TagSpec.literal(*sdk.profile.get("thinking_tags", DEFAULT_THINKING_TAGS))])

    def restored(text: str) -> None:
        if text := restorer.feed(text) if restorer else text:
            on_text(text)

    def without_thinking(text: str) -> None:
        nonlocal restorer
        for segment in scanner.feed(text):
            if isinstance(segment, Text):
                restored(segment.text)
            elif restorer and isinstance(segment, TagEnd):  # The text on each side is restored by itself.
                if held := restorer.flush():
                    on_text(held)
                restorer = _StreamedTextRestorer()

    return without_thinking if has_tags else restored


def unless_in_code_block(on_text: OnText) -> OnText:
    """For an answer in JSON. Whether Markdown around it is dropped is known only at its end."""
    start = ""

    def take(text: str) -> None:
        nonlocal start
        if not start.strip():
            text = start = start + text
        if start.lstrip()[:1] not in ("", "`"):
            on_text(text)

    return take
