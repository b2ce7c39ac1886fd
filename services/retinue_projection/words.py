"""Turn users' text into what the search index holds, and a query into what it matches.

SQLite's `ascii` tokenizer lowers ASCII letters, splits at other ASCII characters, and keeps all else as it is. So text
in other scripts is folded and spaced here, and only letters, marks, digits and symbols are left of it.
"""

import functools
import hashlib
import json
import re
import unicodedata
from collections.abc import Iterator

from retinue_proto import limits
from retinue_proto.base import RetinueError

# Thai, Lao, Myanmar, Khmer, kana and Han have no spaces between words, and Hangul joins particles to them.
_UNSPACED = re.compile(
    "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3005-\u30ff\u3400-\u9fff\uac00-\ud7af\U00020000-\U0003ffff]"
)
_NOT_ASCII = re.compile("[^\x00-\x7f]")
_TOKEN = re.compile("[^\x00-/:-@\\[-`{-\x7f]+")
# Turkish pairs the dotted and the dotless i otherwise than `casefold` does. An emoji may have a selector or not.
_SPELLINGS = {"\u0307": "", "\u0131": "i", "\ufe0e": "", "\ufe0f": ""}
_decode = json.JSONDecoder(parse_int=str, parse_float=str).decode  # Numbers stay as they were written.


@functools.lru_cache(maxsize=1024)
def tag(*parts: str) -> str:
    """One token that stands for a fact about a session. No text can hold it, since its first sign is punctuation."""
    return "§" + hashlib.blake2b(ascii(parts).encode(), digest_size=10).hexdigest()


def words_in(value: bytes) -> str:
    """Of the first strings and numbers in a JSON value."""
    try:
        texts, room = [], limits.SEARCHED_CHARACTERS
        for text in _leaves(_decode(value.decode())):
            texts.append(text[:room])
            if (room := room - len(text) - 1) <= 0:
                break
    except (ValueError, RecursionError):  # No value may stop the fold.
        texts = [value.decode(errors="replace")[: limits.SEARCHED_CHARACTERS]]
    return _spaced(" ".join(texts))


def phrases(query: str, field: str = "text", may_be_none: bool = False) -> list[str]:
    """One for each word, which keeps the parts of `A-1001` together and in order."""
    if len(query) > limits.QUERY_CHARACTERS:
        message = f"`{field}` has {len(query)} characters, and the limit is {limits.QUERY_CHARACTERS}."
        raise RetinueError("invalid", f"{message} Give fewer words.")
    words = dict.fromkeys(" ".join(_TOKEN.findall(_spaced(word))) for word in query.split())
    if (found := [f'"{word}"' for word in words if word]) or may_be_none:
        return found
    raise RetinueError("invalid", "`text` has no letter or digit, and punctuation is not searched. Give a word.")


def _leaves(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _leaves(item)


def _spaced(text: str) -> str:
    if text.isascii():
        return text
    folded = unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", text).casefold())
    return _NOT_ASCII.sub(lambda match: _spelling(match[0]), folded[: 2 * limits.SEARCHED_CHARACTERS])


@functools.lru_cache(maxsize=16_384)
def _spelling(character: str) -> str:
    """Where a script has no spaces each character is a token, so a phrase finds any run of them."""
    category = unicodedata.category(character)
    # Marks count as letters, or a Devanagari or Tamil word would be cut at each of its vowels.
    if category[0] in "LMN":
        return f" {character} " if _UNSPACED.match(character) else _SPELLINGS.get(character, character)
    return f" {character} " if category == "So" else " "
