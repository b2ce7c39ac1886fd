"""Patterns of personal data and of secrets. They find what has a known shape, and so miss names and street addresses.

Each either starts only at the edge of a word or repeats a bounded number of times, so a scan takes linear time.
"""

import re
import string
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache

SHORTEST = 6  # No shape fits a shorter text.


@dataclass(frozen=True)
class Shape:
    label: str
    pattern: re.Pattern[str]  # If it has a group named `value`, only that part is sensitive.
    measure: Callable[[str], int] = len  # How much of a match is sensitive, from its start. 0 if its checksum fails.

    def spans(self, text: str) -> Iterator[tuple[int, int]]:
        """In order of their starts. They may overlap."""
        for match in self.pattern.finditer(text):
            part = self.pattern.groupindex.get("value", 0)
            if length := self.measure(match[part]):
                yield match.start(part), match.start(part) + length


# A text of near misses needs a checksum for every few characters, and stdnum's take five times as long as these.
_DOUBLED = bytes.maketrans(b"0123456789", b"0246813579")
_LETTERS_AS_NUMBERS = {ord(letter): str(int(letter, 36)) for letter in string.ascii_uppercase}


def _card_length(text: str) -> int:
    """By Luhn's checksum."""
    digits = text.encode().translate(None, b" -")
    total = sum(digits[::-2]) + sum(digits[-2::-2].translate(_DOUBLED)) - ord("0") * len(digits)
    return 0 if total % 10 else len(text)


def _iban_length(text: str) -> int:
    """Its country fixes an IBAN's length, which tells it from whatever follows."""
    iban = _iban_extent(text[:2]).match(text)
    return _whole_iban_length(iban[0]) if iban else 0


@cache
def _iban_extent(country: str) -> re.Pattern[str]:
    from stdnum import numdb  # Here, since it is slow to import.

    [(_, entry)] = numdb.get("iban").info(country)
    account = sum(map(int, re.findall("[0-9]+", entry.get("bban", ""))))  # A layout is written as in 4!a6!n8!n.
    return re.compile(rf"\w{{4}}(?: ?\w){{{account}}}")


def _whole_iban_length(text: str) -> int:
    iban = text.replace(" ", "")
    return len(text) if len(iban) >= 15 and int((iban[4:] + iban[:4]).translate(_LETTERS_AS_NUMBERS)) % 97 == 1 else 0


def _shape(label: str, pattern: str, measure: Callable[[str], int] = len) -> Shape:
    # With ASCII edges, a match is also found between letters of a script that has no spaces.
    return Shape(label, re.compile(pattern, re.ASCII), measure)


def _checksummed(label: str, edge: str, pattern: str, measure: Callable[[str], int]) -> Shape:
    """It only looks ahead, so a candidate that began a group too early does not use up the real number."""
    return _shape(label, rf"{edge}(?=(?P<value>{pattern}))", measure)


# Latin, Greek and Cyrillic. In a script without spaces, an address would take the words around it along.
_LETTER = "A-Za-z\u00c0-\u052f"

PERSONAL = (
    _shape(
        "EMAIL", rf"[{_LETTER}\d_][{_LETTER}\d_.%+'-]{{0,63}}+@(?:[{_LETTER}\d-]{{1,63}}+\.){{1,8}}[{_LETTER}]{{2,24}}"
    ),
    _checksummed("IBAN", r"(?:\b|(?<=IBAN))", r"[A-Z]{2}\d\d(?: ?[A-Z\d]){11,30}", _iban_length),
    # Some countries use the form without being in the registry.
    _shape("IBAN", r"\b[A-Z]{2}\d\d(?: ?[A-Z\d]{4}){2,7}(?: ?[A-Z\d]{1,3})?\b", _whole_iban_length),
    _checksummed(
        "CARD",
        r"(?<!\w)(?<!\d\.)",
        r"[2-6]\d{3}(?:\d{9,15}|(?P<gap>[ -])(?:\d{4}(?P=gap)\d{4}(?P=gap)\d{4}|\d{6}(?P=gap)\d{4,5}))\b",
        _card_length,
    ),
    _shape("SSN", r"(?<![\w-])(?!000|666|9)\d{3}-\d\d-\d{4}(?![\w-])"),
    _shape("PHONE", r"(?<![\w+])\+[1-9](?:[ ()-]{0,2}\d){7,14}\b"),
    _shape("PHONE", r"(?<![\w.-])(?:1[ .-])?(?:\(\d{3}\) ?|\d{3}[.-])\d{3}[ .-]\d{4}(?![\w-])"),
    _shape("PHONE", r"(?<![\w.,-])0[1-9]\d{1,3}[ -]\d{3,4}[ -]?\d{3,4}(?![\w-])"),
)

_SECRET_WORD = (
    r"(?i:password|passwd|passphrase|secret"
    r"|(?:api|access|secret|private)[ _-]?key|(?:api|access|auth|refresh)[_-]?token)"
)
SECRET_KEY = re.compile(rf"{_SECRET_WORD}\Z")  # Of a field whose whole value is a secret.

SECRETS = (
    # A key that was cut off before its last line is still hidden, up to the end of the text.
    _shape("PRIVATE_KEY", r"(?s)-----BEGIN [A-Z ]{0,30}PRIVATE KEY.*?(?:-----END [A-Z ]{1,50}-----|\Z)"),
    _shape("TOKEN", r"(?<![\w-])eyJ[\w-]{8,}+\.[\w-]{8,}+\.[\w-]*"),
    _shape("API_KEY", r"\b(?:AKIA|ASIA)[A-Z\d]{16}\b"),
    _shape(
        "API_KEY", r"(?<![\w-])(?:sk-|[sr]k_(?:live|test)_|gh[pousr]_|github_pat_|glpat-|xox[abeprs]-|AIza)[\w-]{16,}"
    ),
    _shape("TOKEN", r"\b(?i:bearer) (?P<value>[\w.~+/=-]{16,})"),
    _shape("PASSWORD", r"://[^\s/:@]{0,128}+:(?P<value>[^\s/@]{1,256}+)@"),
    _shape("SECRET", rf"""{_SECRET_WORD}["']? {{0,3}}[:=] {{0,3}}["']?(?P<value>[^\s"'\[][^\s"']{{5,}})"""),
)
