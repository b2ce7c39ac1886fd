"""Keeps what a process writes in a file of bounded size, and shows its warnings and errors."""

import copy
import json
import logging
import re
import shlex
from collections import deque
from collections.abc import Sequence
from logging.handlers import RotatingFileHandler
from pathlib import Path

from retinue_cli.output import one_line, say
from retinue_cli.supervisor.tracebacks import headline
from retinue_proto import limits

_SHOWN_LEVELS = ("warning", "error", "critical")
_TAIL_LINES = 8
_REMEMBERED_RECORDS = 32
_BROKER_LINE = re.compile(r"\[\d+\] \S+ \S+ \[(\w{3})\] (.*)")
_BROKER_LEVELS = {"WRN": "warning", "ERR": "error", "FTL": "error"}
_EXPECTED_OF_BROKER = "Plaintext passwords detected"  # Its configuration file is as private as the password file.


class ProcessLog:
    def __init__(self, name: str, path: Path, data_option: Sequence[str] = ()) -> None:
        """`data_option` is what aims a command at this system."""
        self.name = name
        self.path = path
        self._data_option = data_option
        self._file = RotatingFileHandler(
            path, maxBytes=limits.LOG_FILE_BYTES, backupCount=limits.OLD_LOG_FILES, encoding="utf-8"
        )
        self._begin()

    def _begin(self) -> None:
        # Output since the last log record, which after a crash is the traceback.
        self.tail: deque[str] = deque(maxlen=_TAIL_LINES)
        self._unfinished = b""
        self._shown: deque[str] = deque(maxlen=_REMEMBERED_RECORDS)
        self._is_hushed = False

    def for_another_process(self) -> "ProcessLog":
        """A log that writes to the same file, and has a tail of its own."""
        other = copy.copy(self)
        other._begin()
        return other

    def hush_repeats(self) -> None:
        """A process that cannot start logs the same at each try."""
        self._is_hushed = True

    def allow_repeats(self) -> None:
        self._is_hushed = False
        self._shown.clear()

    def feed(self, chunk: bytes) -> None:
        *lines, self._unfinished = (self._unfinished + chunk).split(b"\n")
        if lines:
            self._write(b"\n".join(lines))
        if len(self._unfinished) > limits.LOG_LINE_BYTES:
            self.flush()

    def flush(self) -> None:
        if self._unfinished:
            self._write(self._unfinished)
            self._unfinished = b""

    def close(self) -> None:
        self._file.close()

    def _write(self, lines: bytes) -> None:
        text = lines.decode(errors="replace")
        self._file.handle(logging.makeLogRecord({"msg": text}))
        for line in text.split("\n"):
            if (record := _parse(line)) is None:
                self.tail.append(line[: limits.ERROR_CHARACTERS])
                continue
            self.tail.clear()
            if record["level"] in _SHOWN_LEVELS:
                self._show(record)

    def _show(self, record: dict[str, object]) -> None:
        text = f"{self.name}: {_readable(record)}"
        if isinstance(session := record.get("session"), str):
            text += one_line(f"  See `{shlex.join(['retinue', 'logs', session, *self._data_option])}`.")
        if not (self._is_hushed and text in self._shown):
            self._shown.append(text)
            say(text)


def _parse(line: str) -> dict[str, object] | None:
    if match := _BROKER_LINE.fullmatch(line):
        level = "info" if match[2].startswith(_EXPECTED_OF_BROKER) else _BROKER_LEVELS.get(match[1], "info")
        return {"level": level, "event": match[2]}
    try:
        record = json.loads(line)
    except (ValueError, RecursionError):
        return None
    return record if isinstance(record, dict) and {"level", "event"} <= record.keys() else None


def _readable(record: dict[str, object]) -> str:
    fields = {key: value for key, value in record.items() if key not in ("timestamp", "service", "logger")}
    words = [f"{fields.pop('level')}: {fields.pop('event')}"]
    if traceback := fields.pop("exception", None):
        fields["error"] = headline(str(traceback))  # The file has the rest.
    words += [f"{key}={value}" for key, value in fields.items()]
    return one_line("  ".join(words)[: limits.ERROR_CHARACTERS])
