"""Each test writes a small project, and runs it in process."""

import contextlib
import json
import sys
import textwrap

import pytest
from msgspec.structs import replace

from retinue.testing import ScriptedModelServer
from retinue_core.project.app_module import load_registry
from retinue_core.project.loader import load_project
from retinue_worker.host import isolated
from retinue_worker.llm.providers.pool import Providers
from retinue_worker.tools.isolation import Isolation
from retinue_worker.tools.mcp import McpClients
from support.in_process import in_process

HEAD = """
import asyncio, functools, os, time
from typing import Annotated
import retinue
app = retinue.App()
ran = []
"""
MODELS = 'models: {default: {provider: openai-compatible, model: one, base_url: "http://127.0.0.1:9/v1"}}\n'


@pytest.fixture
def server():
    with ScriptedModelServer() as server:
        yield server


@pytest.fixture
def load(tmp_path, server):
    """Gives the catalog and the registry of an app.py and other files."""

    def load(code, settings=None, **files):
        folder = tmp_path / "project"
        project = json.dumps(settings) if settings else MODELS + files.pop("project", "")
        files = {"app.py": HEAD + textwrap.dedent(code), "retinue.yaml": project} | {
            f"{name.replace('_', '/', 1)}.yaml": text for name, text in files.items()
        }
        for name, text in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text)
        catalog = load_project(folder).catalog
        models = {name: replace(model, base_url=f"{server.url}/v1") for name, model in catalog.models.items()}
        return replace(catalog, models=models), load_registry(folder)

    return load


@pytest.fixture
def project(tmp_path, load):
    """As `async with project(code) as world`. `world.app` is app.py's namespace, and `world.ran` its list."""

    @contextlib.asynccontextmanager
    async def run(code, **files):
        catalog, registry = load(code, **files)
        folder = tmp_path / "project"
        providers, mcp, isolation = Providers(), McpClients(folder), Isolation(isolated.command(folder))
        async with in_process(tmp_path, catalog, registry, providers, mcp, isolation) as world:
            world.app = vars(sys.modules["app"])
            world.ran = world.app["ran"]
            yield world
        await providers.close()
        await mcp.close()

    return run
