"""Import a project's app.py."""

import contextlib
import importlib.util
import sys
import traceback
from pathlib import Path
from types import ModuleType

from retinue_core.errors.mistakes import InvalidDefinitions, Mistake, Place
from retinue_core.parsing.text_files import read_text
from retinue_core.project.libraries import adopt_library_agents
from retinue_core.project.registry import Registry
from retinue_proto import limits

APP_FILE = "app.py"
_MODULE = "app"

# What the last load added to the interpreter. The next one removes it, or it would get another project's modules.
_added_paths: list[str] = []
_added_modules: list[str] = []


def load_registry(project: Path) -> Registry:
    """Run `project`'s app.py, if it has one. Raises InvalidDefinitions if that fails."""
    path = project.resolve() / APP_FILE
    if not path.exists():
        return Registry()
    source = read_text(path, limits.DEFINITION_BYTES, Place(APP_FILE))
    try:
        module = _run(source, path)
    except (Exception, SystemExit) as error:
        if isinstance(error, InvalidDefinitions) and all(mistake.line for mistake in error.mistakes):
            raise  # From compiling a mission, which names the lines itself.
        raise InvalidDefinitions([_import_mistake(error, path)]) from None
    registry = getattr(getattr(module, "app", None), "_registry", None)
    if not isinstance(registry, Registry):
        raise InvalidDefinitions([Place(APP_FILE).mistake("It defines no app. Add `app = retinue.App()`.")])
    return complete(registry)


def complete(registry: Registry) -> Registry:
    """Finish a registry, with the steps that must wait until all of app.py has run."""
    adopt_library_agents(registry, Place(APP_FILE))
    registry.name_tools()
    return registry


def _run(source: str, path: Path) -> ModuleType:
    _forget_last_project()
    directory = path.parent
    sys.path.insert(0, str(directory))
    _added_paths.append(str(directory))
    spec = importlib.util.spec_from_file_location(_MODULE, path)
    assert spec
    module = sys.modules[_MODULE] = importlib.util.module_from_spec(spec)
    before = set(sys.modules)
    try:
        with contextlib.redirect_stdout(sys.stderr):  # Standard output may be carrying `--json`.
            # Not `exec_module`: it reads no UTF-16, and its cached bytecode can miss an edit made in the same second.
            exec(compile(source, path, "exec"), vars(module))
    finally:
        _added_modules.extend(name for name in set(sys.modules) - before if _is_neighbour(name, directory))
    return module


def _forget_last_project() -> None:
    while _added_modules:
        sys.modules.pop(_added_modules.pop(), None)
    while _added_paths:
        with contextlib.suppress(ValueError):
            sys.path.remove(_added_paths.pop())
    importlib.invalidate_caches()


def _is_neighbour(module: str, directory: Path) -> bool:
    spec = getattr(sys.modules.get(module.partition(".")[0]), "__spec__", None)
    if spec is None:
        return False
    return any(Path(at).parent == directory for at in spec.submodule_search_locations or [spec.origin or ""])


def _import_mistake(error: BaseException, app: Path) -> Mistake:
    """Blame the innermost line that is the project's own."""
    lines = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
    detail = str(error)
    if isinstance(error, SyntaxError):
        lines.append((error.filename or "", error.lineno))
        detail = error.msg
    own = [(Path(file), line) for file, line in lines if Path(file).is_relative_to(app.parent)]
    file, line = next(((f, n) for f, n in reversed(own) if "site-packages" not in f.parts), (app, None))
    detail = " ".join(detail.split())[: limits.ERROR_CHARACTERS].rstrip(".")
    fix = "Install it where Retinue runs." if isinstance(error, ModuleNotFoundError) else "Correct this line."
    message = f"Importing the app raised {type(error).__name__}: {detail}. {fix}"
    return Mistake(str(file.relative_to(app.parent)), line, "", message)
