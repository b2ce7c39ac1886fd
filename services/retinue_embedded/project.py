"""A project as a test runs it: from the test's own `app`, with stand-ins for tools and a scripted model server."""

import contextlib
import copy
import inspect
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any, NoReturn
from unittest import mock

from msgspec.structs import replace

from retinue.app import App
from retinue.testing.scripted import Script, ScriptedModelServer, ScriptedRequest
from retinue.testing.system import environment_for, served_by
from retinue_core.catalog.deploys import merged
from retinue_core.errors.suggestions import suggestion
from retinue_core.project.app_module import APP_FILE, complete
from retinue_core.project.loader import Project, load_project
from retinue_core.project.registry import Registry
from retinue_proto.base import RetinueError
from retinue_proto.catalog import Catalog
from retinue_proto.models import Model
from retinue_proto.providers import COMPATIBLE

Tools = Mapping[Any, Any]
# For an app with no retinue.yaml.
_DEFAULT_MODEL = Catalog(models={"default": Model("default", COMPATIBLE, "scripted")})


def directory_of(app: App) -> Path | None:
    """That of its app.py. One that a test declares itself has none."""
    declared_in = (place.file for place in app._registry.places.values())
    modules = (vars(module) for module in list(sys.modules.values()) if inspect.ismodule(module))
    held_by = (names.get("__file__") or "" for names in modules if names.get("app") is app)
    return next((Path(file).parent for file in (*declared_in, *held_by) if Path(file).name == APP_FILE), None)


def load(app: App, directory: Path, tools: Tools) -> tuple[Project, Registry]:
    """The app is left as it was. No tool is isolated, since a patch would not reach another process."""
    registry = complete(Registry(*(copy.copy(getattr(app._registry, field.name)) for field in fields(Registry))))
    beside = Catalog() if any(directory.glob("retinue.y*ml")) else _DEFAULT_MODEL
    project = load_project(directory, registry, beside)
    catalog = merged(beside, project.catalog)
    registry.stand_ins = _patched(registry) | {
        tool_name(tool, registry, catalog, "tools"): _callable(stand_in) for tool, stand_in in tools.items()
    }
    catalog = replace(catalog, tools={name: replace(tool, isolate=False) for name, tool in catalog.tools.items()})
    return Project(catalog, project.sources, project.warnings), registry


@contextlib.contextmanager
def scripted(
    catalog: Catalog, model: Script | ScriptedModelServer | None
) -> Iterator[tuple[Catalog, list[ScriptedRequest]]]:
    """Every model is served by it, so that no test reaches a provider. The list has the requests once this ends."""
    with contextlib.ExitStack() as stack:
        if not isinstance(model, ScriptedModelServer):
            model = stack.enter_context(ScriptedModelServer(_no_script if model is None else model))
        stack.enter_context(mock.patch.dict(os.environ, environment_for(model)))
        requests, before = list[ScriptedRequest](), len(model.requests)
        yield served_by(model, catalog), requests
        requests += model.requests[before:]


def _no_script(request: ScriptedRequest) -> NoReturn:
    raise RetinueError("invalid", 'An agent asked a model. Give its replies, as in run(..., model=["Hello"]).')


def _patched(registry: Registry) -> dict[str, Callable[..., Any]]:
    """The tools whose functions a test has replaced in their modules, by a mock or by a function of its own."""
    patched: dict[str, Callable[..., Any]] = {}
    for name, code in registry.tools.items():
        if inspect.isfunction(own := code.function):
            now = own.__globals__.get(own.__qualname__)
            if isinstance(now, mock.Mock) or (inspect.isfunction(now) and now.__module__ != own.__module__):
                patched[name] = now
    return patched


def tool_name(tool: object, registry: Registry, catalog: Catalog, argument: str) -> str:
    """The name of a tool that this argument of `run` gives by its function or its name."""
    name = registry.name_of_tool(tool) or tool
    if isinstance(name, str) and name in catalog.tools:
        return name
    name = str(getattr(name, "__name__", name))
    hint = suggestion(name, catalog.tools)
    raise RetinueError("unknown_tool", f"`{argument}` has {name!r}, which is no tool. {hint}")


def _callable(stand_in: Any) -> Callable[..., Any]:
    def fail(**_: object) -> NoReturn:
        raise stand_in

    def give(**_: object) -> Any:
        return stand_in

    if isinstance(stand_in, Exception) or (isinstance(stand_in, type) and issubclass(stand_in, Exception)):
        return fail
    return stand_in if callable(stand_in) else give
