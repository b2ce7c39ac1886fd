"""A project of one app.py, run in the test's own process against the scripted model server."""

import contextlib
import itertools
import json
import textwrap

import msgspec

from retinue_core.project.app_module import load_registry
from retinue_core.project.loader import load_project
from retinue_proto import events as ev
from retinue_proto.tasks import ROOT_TASK
from retinue_worker.llm.providers.pool import Providers
from support.in_process import in_process

_numbers = itertools.count()


@contextlib.asynccontextmanager
async def world_of(folder, server, code, provider="openai-compatible", models=None, **settings):
    """`settings` are those of the default model, and `models` has the settings of others."""
    folder /= f"world-{next(_numbers)}"
    (project := folder / "project").mkdir(parents=True)
    entries = {
        name: server.model_config(provider, **own) for name, own in {"default": settings, **(models or {})}.items()
    }
    (project / "retinue.yaml").write_text(json.dumps({"models": entries}))
    (project / "app.py").write_text(f"import retinue\napp = retinue.App()\n{textwrap.dedent(code)}")
    providers = Providers()
    try:
        async with in_process(folder, load_project(project).catalog, load_registry(project), providers) as world:
            yield world
    finally:
        await providers.close()


async def transcript(world, session, task=ROOT_TASK):
    """Each entry's value."""
    events = (event for commit in world.commits if commit.session == session for event in commit.events)
    steps = (event for event in events if isinstance(event, ev.StepRecorded) and event.task == task)
    return [msgspec.json.decode(await world.blobs.read(entry.value)) for step in steps for entry in step.entries]
