"""Find the files that look like definitions, but that the loader does not read."""

import contextlib
import os
import re
import sys
from collections import deque
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from retinue_core.errors.mistakes import Findings, InvalidDefinitions, Mistake, Place
from retinue_core.missions.config import MissionConfig
from retinue_core.parsing.documents import SUFFIXES, read_document
from retinue_core.parsing.text_files import read_text
from retinue_core.project import markdown
from retinue_core.project.agents import AgentFileFields
from retinue_core.project.app_module import APP_FILE
from retinue_core.project.layout import FOLDERS, PROJECT_FILES, is_hidden
from retinue_proto import limits

# A project may lie among any amount of other files, and is loaded at each save.
_MOST_ENTRIES = 2000
_MOST_BYTES = 64 * limits.KIB
_MOST_PARSED = 50
_PROSE = (markdown.SUFFIX, ".markdown", ".mdx")
_FOLDER_MEANT = {name: folder for folder in FOLDERS for name in (folder, folder.removesuffix("s"))}
_OWN_ROOT = {APP_FILE, *PROJECT_FILES, "pyvenv.cfg", "conda-meta"}
_NOT_OURS = ("node_modules", "site-packages", "SKILL.md")  # The last has front matter like an agent's.
_LEFT_BY_EDITORS = re.compile(r"(~|#|\.tmp|\.sw.|___)$")
_TELLING_KEY = re.compile(r"""(?:^|[{,]\s*)["']?(?:goal\w*|prompt)["']?\s*:|\A\s*---""", re.MULTILINE)
_DECLARES = re.compile(r"^(?:@\w+\.agent|.*\b\w+\.(?:\w+_agent|mission))\(", re.MULTILINE)
_NOT_IMPORTED = f"This is not read. Import it from {APP_FILE}, and declare what it defines on that `app`."


def find_strays(root: Path, has_imported_app: bool) -> list[Mistake]:
    """A warning for each. A file that app.py or retinue.yaml names is taken for a prompt or a source of theirs."""
    named = "".join(_text(root / name, limits.DEFINITION_BYTES) for name in (APP_FILE, *PROJECT_FILES))
    warnings, suspects = dict[Path, str | None](), []
    for path in _files(root):
        relative, suffix = path.relative_to(root), path.suffix.lower()
        if suffix in FOLDERS.get(str(relative.parent), ()) or re.search(rf"(?<![\w.-]){re.escape(path.name)}", named):
            continue
        folder = _FOLDER_MEANT.get(relative.parts[0].lower())
        if path.parent == root and (meant := _top_file_meant(path.name)):
            warnings[path] = None if (root / meant).exists() else f"This is not read. Name it {meant}."
        elif suffix == ".py":
            if folder and has_imported_app and _DECLARES.search(_text(path)) and not _is_imported(path):
                warnings[path] = _NOT_IMPORTED
        elif folder and (suffix in SUFFIXES or (str(relative.parent) in FOLDERS and suffix != markdown.SUFFIX)):
            warnings[path] = _where_it_belongs(folder)
        elif (folder or suffix in (*SUFFIXES, *_PROSE)) and _TELLING_KEY.search(_text(path)):
            if folder:
                warnings[path] = _where_it_belongs(folder)
            else:
                suspects.append(path)
    warnings |= {path: _where_it_belongs(kind) for path in suspects[:_MOST_PARSED] if (kind := _folder_by_keys(path))}
    return [Place(str(path)).mistake(message) for path, message in warnings.items() if message]


def _files(root: Path) -> Iterator[Path]:
    """The nearest first. Other projects and installed packages are passed over."""
    folders, room = deque([root]), _MOST_ENTRIES
    while folders and room > 0:
        entries = []
        with contextlib.suppress(OSError):
            entries = sorted(islice((folder := folders.popleft()).iterdir(), min(room, _MOST_ENTRIES // 4)))
        room -= len(entries)
        if folder != root and not _OWN_ROOT.isdisjoint(path.name for path in entries):
            continue
        for path in entries:
            if is_hidden(path) or _LEFT_BY_EDITORS.search(path.name) or path.name in _NOT_OURS:
                continue
            if not os.path.isdir(path):  # noqa: PTH112 - `Path.is_dir` raises where it may not look.
                yield path
            elif path.name.lower() in _FOLDER_MEANT:
                folders.appendleft(path)
            elif not path.is_symlink():
                folders.append(path)


def _text(path: Path, most_bytes: int = _MOST_BYTES) -> str:
    with contextlib.suppress(InvalidDefinitions):
        return read_text(path, most_bytes, Place())
    return ""


def _top_file_meant(name: str) -> str | None:
    if name.lower() in (APP_FILE, *PROJECT_FILES):
        return name.lower()
    return PROJECT_FILES[0] if re.fullmatch(r"retinue\.(ya?ml\.txt|json|toml)", name.lower()) else None


def _is_imported(path: Path) -> bool:
    return any(getattr(module, "__dict__", {}).get("__file__") == str(path) for module in list(sys.modules.values()))


def _folder_by_keys(path: Path) -> str | None:
    """Where a file belongs, if most of its keys are an agent's or a mission's."""
    is_prose = path.suffix.lower() in _PROSE
    data, _ = (markdown.read_markdown if is_prose else read_document)(path, Findings()) or (None, None)
    keys = [key for key in data if not (is_prose and key == "prompt")] if isinstance(data, dict) else []
    of_mission = [name for key in keys if (name := MissionConfig.field_name(key)) in MissionConfig.model_fields]
    of_agent = [key for key in keys if key.partition(".")[0] in AgentFileFields.model_fields]
    if "goal_template" in of_mission and 2 * len(of_mission) > len(keys):
        return "missions"
    return "agents" if (is_prose or "prompt" in keys) and 2 * len(of_agent) > len(keys) else None


def _where_it_belongs(folder: str) -> str:
    return f"This is not read. A definition stands right in {folder}/ and ends in {', '.join(FOLDERS[folder])}."
