"""An agent as a Markdown file: its fields in front matter, and its prompt as the body."""

import re
from pathlib import Path
from typing import Any

from retinue_core.errors.mistakes import Findings, InvalidDefinitions, Place
from retinue_core.parsing.documents import parse_document
from retinue_core.parsing.text_files import read_text
from retinue_proto import limits

SUFFIX = ".md"

_OPENING = re.compile(r"\s*^---[^\S\n]*\n", re.MULTILINE)
_CLOSING = re.compile(r"^(?:---|\.\.\.)[^\S\n]*$", re.MULTILINE)
_FIELD = re.compile(r"\s*[a-z_.]+:\s")
_NONE = "It has no front matter. To make it an agent, start it with the fields between two lines of ---."


def read_markdown(path: Path, findings: Findings) -> tuple[Any, Place] | None:
    """The fields with the prompt among them, and their place. None if the file cannot be read so."""
    file = str(path)
    try:
        return _read(read_text(path, limits.DEFINITION_BYTES, Place(file)), file, findings)
    except InvalidDefinitions as error:
        findings.mistakes += error.mistakes
        return None


def _read(text: str, file: str, findings: Findings) -> tuple[Any, Place]:
    if not (opening := _OPENING.match(text)):
        raise InvalidDefinitions([Place.of_line(file, 1).mistake(_NONE)])
    above = opening[0].count("\n")
    if not (closing := _CLOSING.search(text, opening.end())):
        message = "The front matter that starts here never ends. Add a line of --- after the fields."
        raise InvalidDefinitions([Place.of_line(file, above).mistake(message)])
    data, place = parse_document("\n" * above + text[opening.end() : closing.start()], file, findings)
    if data is None and _FIELD.match(text, closing.end()) and _CLOSING.search(text, closing.end()):
        message = "The front matter opens with two lines of ---, so its fields would be the prompt. Remove one."
        raise InvalidDefinitions([Place.of_line(file, above).mistake(message)])
    data = {} if data is None else data
    if not isinstance(data, dict):
        message = "Front matter holds fields, such as `description: <what it is for>`."
        raise InvalidDefinitions([Place.of_line(file, above + 1).mistake(message)])
    if body := text[closing.end() :].lstrip("\n").rstrip():
        if data.get("prompt") is not None:
            findings.refuse(place.at("prompt"), "The text below the front matter is the prompt. Remove one of the two.")
        data["prompt"] = body
    return data, place
