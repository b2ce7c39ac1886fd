"""`up --reload`: when the project's files change, load them, deploy them and replace the workers.

Nothing that runs is touched until the whole project has loaded, in the very processes that are to be the next workers.
"""

import asyncio
import os
import sys
from contextlib import ExitStack
from pathlib import Path

from retinue_cli.output import counted, one_line, say
from retinue_cli.supervisor import check
from retinue_cli.supervisor.changes import ProjectFiles
from retinue_cli.supervisor.linked import LinkedProcess
from retinue_cli.supervisor.system import Supervisor
from retinue_core.errors.messages import safe_message
from retinue_core.errors.mistakes import InvalidDefinitions
from retinue_core.project.loader import Project
from retinue_proto import codec, limits
from retinue_proto.base import RetinueError
from retinue_proto.catalog import Catalog

_NAMES_SHOWN = 3
_STILL_LOADING = (
    f"Not reloaded yet: importing app.py has not ended after {limits.SLOW_START:g} s. The old code goes on. "
    "If the import hangs, correct it and save again."
)


class Reloader:
    def __init__(self, system: Supervisor, files: ProjectFiles, project: Project) -> None:
        self._system = system
        self._files = files
        self._warnings = project.warnings
        self._pending: set[Path] = set()  # Changed since the last reload that took effect.
        self._switching = asyncio.Lock()

    async def run(self) -> None:
        reload: asyncio.Task[None] | None = None
        async with asyncio.TaskGroup() as tasks:
            while True:
                changed = await self._files.until_changed()
                if reload:
                    async with self._switching:
                        reload.cancel()
                    await asyncio.wait([reload])
                self._pending |= changed
                reload = tasks.create_task(self._reload())

    async def _reload(self) -> None:
        system, names = self._system, self._names()
        restarts = any(map(self._files.affects_workers, self._pending))
        workers = [system.linked_worker(name) for name in system.workers] if restarts else []
        try:
            project = await self._load(workers)
            async with self._switching:
                await system.deploy(project)
                await system.replace_workers(workers)
                self._pending, self._files.is_loaded = set(), True
        except RetinueError as error:
            problem = "\n".join(f"  {safe_message(line)}" for line in error.message.split("\n"))
            return say(f"Not reloaded. The old code goes on.\n{problem}")
        finally:
            for worker in workers:
                if not worker.is_kept:
                    system.kill(worker)
        for warning in project.warnings:
            if warning not in self._warnings:
                say(f"Warning: {warning}")
        self._warnings = project.warnings
        for worker in workers:
            await system.until_ready(worker)
        return say(f"Reloaded {names}.")

    async def _load(self, workers: list[LinkedProcess]) -> Project:
        checker = self._system.linked_script("reload", [sys.executable, "-P", "-m", check.__name__, self._files.root])
        self._system.launch(checker, *workers)
        with ExitStack() as loading:
            loading.callback(self._system.kill, checker)
            loading.callback(asyncio.get_running_loop().call_later(limits.SLOW_START, say, _STILL_LOADING).cancel)
            reports = []
            for process in (checker, *workers):
                if (report := await process.loaded()) is None:
                    summary = f"The process that imported app.py {process.ending}."
                    raise RetinueError("invalid", process.with_last_words(summary))
                if report.mistakes:
                    raise InvalidDefinitions(report.mistakes)
                reports.append(report)
        return Project(codec.unpack(reports[0].catalog, Catalog), reports[0].sources, reports[0].warnings)

    def _names(self) -> str:
        names = sorted(os.path.relpath(path, self._files.root) for path in self._pending)
        more = f" and {counted(len(names) - _NAMES_SHOWN, 'more file')}" if len(names) > _NAMES_SHOWN else ""
        return one_line(", ".join(names[:_NAMES_SHOWN]) + more)
