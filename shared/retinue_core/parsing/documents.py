"""Read a YAML or JSON file into plain data, with the line of every field."""

import math
import re
import warnings
from pathlib import Path
from typing import Any, NoReturn

from ruamel.yaml import YAML
from ruamel.yaml.composer import Composer
from ruamel.yaml.error import MarkedYAMLError, YAMLWarning
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode
from ruamel.yaml.reader import ReaderError

from retinue_core.errors.mistakes import Findings, InvalidDefinitions, KeyPath, Mistake, Place, dotted
from retinue_core.parsing.text_files import read_text
from retinue_proto import limits

SUFFIXES = (".yaml", ".yml", ".json")

_TAG = "tag:yaml.org,2002:"
_VALUE_TAGS = {_TAG + name for name in ("null", "bool", "int", "float")}
# Any other scalar is text, a date too, since JSON has none.
_TAGS = _VALUE_TAGS | {_TAG + name for name in ("map", "seq", "str", "timestamp", "value", "merge")}
_TOO_DEEP = f"It is nested more than {limits.DEFINITION_DEPTH} levels deep. Flatten it."
_TOO_MANY = f"It holds more than {limits.DEFINITION_VALUES:,} values, counting what aliases repeat. Split it."
_TOO_LONG = f"Its aliases repeat more than {limits.DEFINITION_BYTES // limits.MIB} MiB of text. Use fewer."
_LONGEST_NUMBER = 128  # Longer ones are text. Converting one takes time that grows with the square of its length.
_COMMENT = "Neither JSON nor YAML has // or /* comments. Remove the comment."
_CAUSES = {
    r"^ *\t+[\w-]": "This line has a tab where YAML needs spaces. Replace it.",
    r"(^ *|[:-])\xa0": "This line or the one above has a no-break space where YAML needs a plain one. Retype it.",
    r"[\x85\u2028\u2029]": "This line or the one above has an invisible line separator. Retype it.",
    r"^```": "It has a Markdown code fence. Remove the lines that start with ```.",
    r"""(^ *|[",{\[] +)(//|/\*)""": _COMMENT,
    r"\bcron: +[*@]": 'YAML cannot read a value that starts with * or @. Put it in quotes: cron: "*/5 * * * *".',
}


def read_document(path: Path, findings: Findings) -> tuple[Any, Place] | None:
    """The file's data and its place, or None if it cannot be read at all."""
    file = str(path)
    try:
        text = read_text(path, limits.DEFINITION_BYTES, Place(file))
        return parse_document(text, file, findings)
    except InvalidDefinitions as error:
        findings.mistakes += error.mistakes
        return None


def parse_document(text: str, file: str, findings: Findings) -> tuple[Any, Place]:
    """Raises InvalidDefinitions if the text cannot be read at all."""
    return _Reader(file, findings).read(text)


class _Excess(MarkedYAMLError):
    pass


class _BoundedComposer(Composer):
    """Stops at a limit while parsing, which is the slow part."""

    nodes = 0
    nesting = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        self.nodes += 1
        self.nesting += 1
        too_deep = self.nesting > limits.DEFINITION_DEPTH
        if too_deep or self.nodes > limits.DEFINITION_VALUES:
            raise _Excess(
                problem=_TOO_DEEP if too_deep else _TOO_MANY, problem_mark=self.parser.peek_event().start_mark
            )
        node = super().compose_node(parent, index)
        self.nesting -= 1
        return node


class _Reader:
    def __init__(self, file: str, findings: Findings) -> None:
        self._findings = findings
        self._lines: dict[KeyPath, int] = {(): 1}
        self._spellings: dict[KeyPath, str] = {}
        self._place = Place(file, self._lines, self._spellings)
        self._values = 0
        self._characters = 0
        self._yaml = YAML(typ="safe", pure=True)
        self._yaml.Composer = _BoundedComposer

    def read(self, text: str) -> tuple[Any, Place]:
        root = self._compose(text)
        data = None if root is None else self._value(root, ())
        if isinstance(data, dict):
            data.pop("$schema", None)  # It tells an editor which schema to check the file against.
        return data, self._place

    def _compose(self, text: str) -> Node | None:
        try:
            with warnings.catch_warnings(action="ignore", category=YAMLWarning):
                # Editors and export tools often end a file with `---`, which opens an empty document.
                documents = [node for node in self._yaml.compose_all(text) if node.value != ""]
        except _Excess as error:
            self._stop(error.problem_mark.line + 1, error.problem)
        except MarkedYAMLError as error:
            if text.startswith(("//", "/*")):  # The parser takes it for text, and stumbles some lines later.
                self._stop(1, _COMMENT)
            self._stop(error.problem_mark.line + 1, _syntax_message(error, text))
        except ReaderError as error:
            line = text.count("\n", 0, error.position) + 1
            self._stop(line, f"It holds the control character U+{error.character:04X}. Remove it.")
        except (AssertionError, ValueError, OverflowError):
            self._stop(None, "It has a %YAML version or a \\U escape that does not exist. Remove it.")
        if len(documents) > 1:
            self._stop(documents[1].start_mark.line + 1, "A second document starts here. Give it a file of its own.")
        return documents[0] if documents else None

    def _value(self, node: Node, path: KeyPath) -> Any:
        self._count(node, len(path))
        if node.tag not in _TAGS:
            self._stop(node.start_mark.line + 1, "YAML tags are not read. Remove the tag, or quote the value.", path)
        if isinstance(node, MappingNode):
            return {key: self._item(at, value, (*path, key)) for key, (at, value) in self._pairs(node, path).items()}
        if isinstance(node, SequenceNode):
            return [self._item(item, item, (*path, index)) for index, item in enumerate(node.value)]
        if node.tag not in _VALUE_TAGS or len(node.value) > _LONGEST_NUMBER:
            return self._text(node)
        try:
            value = self._yaml.constructor.construct_object(node)
        except (ValueError, LookupError):
            return node.value
        if value is not None:
            self._spellings[path] = node.value
        # A commit such as 12e4567 reads as infinity, which JSON lacks.
        return node.value if isinstance(value, float) and not math.isfinite(value) else value

    def _item(self, at: Node, node: Node, path: KeyPath) -> Any:
        self._lines[path] = at.start_mark.line + 1
        return self._value(node, path)

    def _pairs(self, node: Node, path: KeyPath, merges: int = 0) -> dict[str, tuple[Node, Node]]:
        """The key and value nodes of a mapping, with those that `<<` merges into it."""
        own: dict[str, tuple[Node, Node]] = {}
        merged: dict[str, tuple[Node, Node]] = {}
        for key, value in node.value:
            line = key.start_mark.line + 1
            if not isinstance(key, ScalarNode):
                self._stop(line, 'A key must be text. If this is a placeholder, quote it: "{{name}}".', path)
            self._count(key, len(path) + merges)
            name = self._text(key)
            if key.tag == _TAG + "merge":
                for source in value.value if isinstance(value, SequenceNode) else [value]:
                    self._count(source, len(path) + merges)
                    if not isinstance(source, MappingNode):
                        self._stop(line, "Only a mapping can be merged. Point `<<` at one.", path)
                    merged = self._pairs(source, path, merges + 1) | merged
            elif name in own:
                message = f"This key is already set, on line {own[name][0].start_mark.line + 1}. Remove one."
                self._findings.mistakes.append(Mistake(self._place.file, line, dotted((*path, name)), message))
            else:
                own[name] = key, value
        return merged | own

    def _text(self, node: Node) -> str:
        try:
            # JSON writes an emoji as two \u escapes, which YAML reads as two characters.
            return str(node.value).encode("utf-16", "surrogatepass").decode("utf-16")
        except UnicodeError:
            self._stop(node.start_mark.line + 1, "It has half of a \\u surrogate pair. Add the other, or remove it.")

    def _count(self, node: Node, depth: int) -> None:
        """An alias is cheap to parse and costs its full size here, each time that it is used."""
        self._values += 1
        self._characters += len(node.value) if isinstance(node, ScalarNode) else 0
        line = node.start_mark.line + 1
        if depth > limits.DEFINITION_DEPTH:
            self._stop(line, _TOO_DEEP)
        if self._values > limits.DEFINITION_VALUES:
            self._stop(line, _TOO_MANY)
        if self._characters > limits.DEFINITION_BYTES:
            self._stop(line, _TOO_LONG)

    def _stop(self, line: int | None, message: str, path: KeyPath = ()) -> NoReturn:
        raise InvalidDefinitions([Mistake(self._place.file, line, dotted(path), message)]) from None


def _syntax_message(error: MarkedYAMLError, text: str) -> str:
    """Leaves out the parser's excerpt of the file, which could hold a secret."""
    # A parser may notice a wrong line only on the next.
    near = "\n".join(text.split("\n")[max(error.problem_mark.line - 1, 0) : error.problem_mark.line + 1])
    if cause := next((cause for pattern, cause in _CAUSES.items() if re.search(pattern, near, re.MULTILINE)), None):
        return cause
    problem = str(error.problem)[: limits.NAME_BYTES]
    if error.context and error.context_mark:
        problem += f", {error.context} from line {error.context_mark.line + 1}"
    return f"It cannot be parsed: {problem}. Check the indentation and brackets, and quote text that has : {{ or *."
