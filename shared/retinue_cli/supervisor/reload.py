"""`up --reload`: when the project's files change, load them, deploy them and replace the workers.

Nothing that runs is touched until the whole project has loaded, in the very processes that are to be the next workers.
"""

import asyncio
import os
import sys
from pathlib import Path

from retinue_cli.output import counted, one_line, say
from retinue_cli.supervisor import check
from retinue_cli.supervisor.changes import ProjectFiles
from retinue_cli.supervisor.linked import LinkedProcess
from retinue_cli.supervisor.system import Supervisor
from retinue_core.errors.messages import safe_message
from retinue_core.errors.mistakes import InvalidDefinitions
from retinue_core.project.layout import LEFT_OUT
from retinue_core.project.loader import Project
from retinue_proto import codec, limits
from retinue_proto.base import RetinueError
from retinue_proto.catalog import Catalog

_CHECKER = "reload"
_NAMES_SHOWN = 3
_STILL_LOADING = (
    f"Not reloaded yet: importing app.py has not ended after {limits.SLOW_START:g} s. The old code goes on. "
    "If the import hangs, correct it and save again."
)


class Reloader:
    def __init__(self, system: Supervisor, files: ProjectFiles) -> None:
        self._system = system
        self._files = files
        self._spares: dict[str, LinkedProcess] = {}  # By name: started, and waiting to load.
        self._pending: set[Path] = set()  # Changed since the last reload that took effect.
        self._switching = asyncio.Lock()

    async def run(self) -> None:
        reload: asyncio.Task[None] | None = None
        async with asyncio.TaskGroup() as tasks:
            self._start_spares()
            while True:
                changed = await self._files.until_changed()
                if reload:
                    async with self._switching:
                        reload.cancel()
                    await asyncio.wait([reload])
                self._pending |= changed
                reload = tasks.create_task(self._reload())

    async def _reload(self) -> None:
        system, names, known_warnings = self._system, self._names(), self._system.project.warnings
        restarts = any(map(self._files.affects_workers, self._pending))
        self._start_spares()
        checker = self._spares.pop(_CHECKER)
        workers = [self._spares.pop(name) for name in system.workers if restarts]
        try:
            project = await self._load(checker, *workers)
            _refuse_lost_agents(system.project, project)
            async with self._switching:
                await system.deploy(project)
                await system.replace_workers(workers)
                self._pending, self._files.is_loaded = set(), True
        except RetinueError as error:
            problem = "\n".join(f"  {safe_message(line)}" for line in error.message.split("\n"))
            say(f"Not reloaded. The old code goes on.\n{problem}")
        else:
            for warning in project.warnings:
                if warning not in known_warnings:
                    say(f"Warning: {warning}")
            for worker in workers:
                await system.until_ready(worker)
            say(f"Reloaded {names}.")
        finally:
            for process in (checker, *workers):
                if not process.is_kept:
                    system.kill(process)
        self._start_spares()

    def _start_spares(self) -> None:
        system, script = self._system, [sys.executable, "-P", "-m", check.__name__, str(self._files.root)]
        for name in (_CHECKER, *system.workers):
            if name not in self._spares or self._spares[name].ending:
                spare = system.linked_script(name, script) if name == _CHECKER else system.linked_worker(name)
                self._spares[name] = spare
                system.launch(spare)

    async def _load(self, *processes: LinkedProcess) -> Project:
        """Have each process import app.py. The first is the checker, whose report holds the project."""
        for process in processes:
            process.load()
        notice = asyncio.get_running_loop().call_later(limits.SLOW_START, say, _STILL_LOADING)
        try:
            reports = []
            for process in processes:
                if (report := await process.loaded()) is None:
                    summary = f"The process that imported app.py {process.ending}."
                    raise RetinueError("invalid", process.with_last_words(summary))
                if report.mistakes:
                    raise InvalidDefinitions(report.mistakes)
                reports.append(report)
        finally:
            notice.cancel()
        return Project(codec.unpack(reports[0].catalog, Catalog), reports[0].sources, reports[0].warnings)

    def _names(self) -> str:
        names = sorted(os.path.relpath(path, self._files.root) for path in self._pending)
        more = f" and {counted(len(names) - _NAMES_SHOWN, 'more file')}" if len(names) > _NAMES_SHOWN else ""
        return one_line(", ".join(names[:_NAMES_SHOWN]) + more)


def _refuse_lost_agents(before: Project, after: Project) -> None:
    """The loader only warns of a Markdown agent with a mistake. If the agent was running, that is a broken edit."""
    were_left_out = {warning.file for warning in before.warnings if warning.message.endswith(LEFT_OUT)}
    broken = [each for each in after.warnings if each.message.endswith(LEFT_OUT) and each.file not in were_left_out]
    if broken and before.catalog.agents.keys() - after.catalog.agents.keys():
        raise InvalidDefinitions(broken)
