"""Patterns of personal data and of secrets. They find what has a known shape, and so miss names and street addresses.

Each either starts only at the edge of a word or repeats a bounded number of times, so a scan takes linear time.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Shape:
    label: str
    pattern: re.Pattern[str]  # If it has a group named `value`, only that part is sensitive.
    confirms: Callable[[str], bool] = bool


def _passes_luhn(text: str) -> bool:
    digits = [int(character) for character in reversed(text) if character.isdigit()]
    return (sum(digits[::2]) + sum(sum(divmod(2 * digit, 10)) for digit in digits[1::2])) % 10 == 0


def _passes_mod_97(text: str) -> bool:
    iban = text.replace(" ", "")
    return len(iban) >= 15 and int("".join(str(int(character, 36)) for character in iban[4:] + iban[:4])) % 97 == 1


def _shape(label: str, pattern: str, confirms: Callable[[str], bool] = bool) -> Shape:
    # With ASCII edges, a match is also found between letters of a script that has no spaces.
    return Shape(label, re.compile(pattern, re.ASCII), confirms)


# Latin, Greek and Cyrillic. In a script without spaces, an address would take the words around it along.
_LETTER = "A-Za-z\u00c0-\u052f"

PERSONAL = (
    _shape(
        "EMAIL", rf"[{_LETTER}\d_][{_LETTER}\d_.%+'-]{{0,63}}+@(?:[{_LETTER}\d-]{{1,63}}+\.){{1,8}}[{_LETTER}]{{2,24}}"
    ),
    _shape("IBAN", r"\b[A-Z]{2}\d\d(?: ?[A-Z\d]{4}){2,7}(?: ?[A-Z\d]{1,3})?\b", _passes_mod_97),
    _shape(
        "CARD",
        r"(?<!\w)(?<!\d\.)[2-6]\d{3}(?:\d{9,15}|([ -])\d{4}\1\d{4}\1\d{4}|([ -])\d{6}\2\d{4,5})\b",
        _passes_luhn,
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
