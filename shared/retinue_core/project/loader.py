"""Turn a project's directory into a catalog, or into the list of all that is wrong with it."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from msgspec.structs import replace

from retinue_core.catalog.deploys import NOTHING, merged
from retinue_core.catalog.sources import ProjectSource
from retinue_core.errors.mistakes import Findings, InvalidDefinitions, Mistake, Place, in_reading_order
from retinue_core.errors.suggestions import quoted
from retinue_core.missions.compiler import check_and_compile, known_names
from retinue_core.missions.subgraphs import check_subgraphs
from retinue_core.parsing.documents import read_document
from retinue_core.parsing.fields import unknown_name
from retinue_core.parsing.sections import Known
from retinue_core.project import markdown
from retinue_core.project.agents import code_agent, file_agent
from retinue_core.project.app_module import APP_FILE, load_registry
from retinue_core.project.cross_checks import cross_check
from retinue_core.project.effects import ask_for_effects
from retinue_core.project.layout import FOLDERS, LEFT_OUT, PROJECT_FILES, is_hidden, mission_name
from retinue_core.project.libraries import check_library_agents
from retinue_core.project.mission_file import read_mission
from retinue_core.project.outline import ProjectFile, names_under, read_project_file, value_under
from retinue_core.project.registry import Registry
from retinue_core.project.schedules import check_schedule
from retinue_core.project.strays import find_strays
from retinue_core.project.tools import check_resources, function_tool
from retinue_proto.catalog import OWNER, Agent, Catalog, Tool
from retinue_proto.missions import Mission
from retinue_proto.subjects import TOKEN_RULE, is_token

T = TypeVar("T")
Document = tuple[Any, Place]

_NOTHING_DEFINED = (
    f"This directory defines no agent, mission or tool. Add {APP_FILE} or a file under agents/ or missions/, "
    "name the project's directory, or start one with `retinue init DIR`."
)


@dataclass(frozen=True)
class Project:
    catalog: Catalog
    sources: list[ProjectSource]
    warnings: list[Mistake]


def load_project(directory: Path, app: Registry | None = None, beside: Catalog = NOTHING) -> Project:
    """Read and check every definition, which imports app.py unless `app` is given. Raises InvalidDefinitions.

    A definition may name those that it is to be deployed `beside`. Files are named relative to `directory`.
    """
    if not directory.is_dir():
        raise InvalidDefinitions([Place(str(directory)).mistake("There is no such directory. Check the path.")])
    root = directory.resolve()
    registry, unread = app or _read_app(root), list[Mistake]()
    while True:
        findings = Findings()
        catalog, sources = _Loader(root, registry, {mistake.file for mistake in unread}, findings).load(beside)
        # Markdown under agents/ may be a README or another tool's. So a file with a mistake is left out, and the
        # project is loaded again without it.
        unfit = [mistake for mistake in findings.mistakes if _is_markdown_agent(Path(mistake.file), root)]
        if not unfit:
            break
        unread += (replace(mistake, message=f"{mistake.message} {LEFT_OUT}") for mistake in unfit)
    unread += find_strays(root, has_imported_app=app is None and isinstance(registry, Registry))
    if findings.mistakes:
        missed = [each for each in unread if _may_explain(Path(each.file).stem, findings.mistakes)]
        raise InvalidDefinitions(_relative(findings.mistakes + missed, root))
    if not (catalog.agents or catalog.missions or catalog.tools):
        raise InvalidDefinitions([Place(str(directory)).mistake(_NOTHING_DEFINED), *_relative(unread, root)])
    return Project(catalog, sources, _relative(findings.warnings + unread, root))


def _read_app(root: Path) -> Registry | InvalidDefinitions:
    try:
        return load_registry(root)
    except InvalidDefinitions as error:
        return error


def _is_markdown_agent(path: Path, root: Path) -> bool:
    return path.parent == root / "agents" and path.suffix.lower() == markdown.SUFFIX


def _may_explain(name: str, mistakes: list[Mistake]) -> bool:
    """Whether a file of that stem, which was not read, may be why there are mistakes."""
    if name.lower() in ("retinue", "app"):
        return True
    return any(f"{kind} {quoted(name)}" in each.message for each in mistakes for kind in ("agent", "mission"))


def _relative(mistakes: list[Mistake], root: Path) -> list[Mistake]:
    return in_reading_order(replace(m, file=m.file.removeprefix(f"{root}{os.sep}")) for m in mistakes)


class _Loader:
    """Names are gathered from every file first, so that each definition can then be checked in one pass."""

    def __init__(self, root: Path, app: Registry | InvalidDefinitions, left_out: set[str], findings: Findings) -> None:
        self._root = root
        self._app = app
        self._left_out = left_out
        self._findings = findings
        self._places: dict[tuple[str, str | int], Place] = {}

    def load(self, beside: Catalog) -> tuple[Catalog, list[ProjectSource]]:
        document = self._project_file()
        registry = self._registry()
        agent_files, mission_files = self._agent_files(), self._files("missions")
        known = _with_names_of(beside, _defined_names(document, registry, agent_files, mission_files))

        data, place = document or ({}, Place())
        fields = read_project_file(data, place, known, self._findings)
        self._places |= {("rule", kept): fields.place.at("rules", index) for kept, index in enumerate(fields.rules)}
        for name, model in fields.models.items():
            self._places["model", name] = fields.place.at("models", name)
            model.warn_of_missing_extra(self._places["model", name], self._findings)
        registry = registry or Registry()
        tools = self._tools(registry, fields, known)
        agents = self._agents(registry, agent_files, known)
        catalog = Catalog(
            agents=agents,
            tools=tools,
            missions=self._missions(registry, mission_files, merged(beside, Catalog(agents, tools)), known),
            models={name: model.definition(name) for name, model in fields.models.items()},
            mcp_servers={name: server.definition() for name, server in fields.mcp_servers.items()},
            people=fields.people,
            groups=fields.groups,
            rules=tuple(rule.definition() for rule in fields.rules.values()),
            limits=fields.limits.budget(),
            delegation_max_bytes=fields.limits.delegation_max_bytes,
            guardrails=tuple(registry.guardrails),
            graders=tuple(registry.graders),
            notify=fields.notify,
            schedules=fields.schedules,
            access=fields.access,
            expose=fields.expose,
            inline_missions=fields.inline_missions,
        )
        for name, schedule in catalog.schedules.items():
            check_schedule(schedule, catalog, fields.place.at("schedules", name), self._findings)
        cross_check(catalog, self._places, known, self._findings)
        ask_for_effects(catalog, self._places, self._findings)
        check_library_agents(registry, catalog, self._findings)
        return catalog, self._sources(fields)

    def _project_file(self) -> Document | None:
        paths = [path for name in PROJECT_FILES if os.path.lexists(path := self._root / name)]
        if not paths:
            return {}, Place(PROJECT_FILES[0])
        for other in paths[1:]:
            self._findings.refuse(Place(other.name), f"There is a {paths[0].name} too. Merge the two.")
        document = read_document(paths[0], self._findings)
        return ({}, document[1]) if document and document[0] is None else document

    def _registry(self) -> Registry | None:
        self._findings.mistakes += self._app.mistakes
        return self._app if isinstance(self._app, Registry) else None

    def _agent_files(self) -> dict[Path, Document | None]:
        """Markdown comes last, so that it is the one to give way where two define the same agent."""
        paths = self._files("agents")
        prose = [path for path in paths if path.suffix.lower() == markdown.SUFFIX]
        files = {path: read_document(path, self._findings) for path in paths if path not in prose}
        return files | {p: markdown.read_markdown(p, self._findings) for p in prose if str(p) not in self._left_out}

    def _files(self, folder: str) -> list[Path]:
        try:
            entries = sorted((self._root / folder).iterdir())
        except FileNotFoundError:
            return []
        except OSError as error:
            self._findings.refuse(
                Place(folder), f"It cannot be listed: {error.strerror}. Make it a readable directory."
            )
            return []
        return [path for path in entries if path.suffix.lower() in FOLDERS[folder] and not is_hidden(path)]

    def _define(self, kind: str, table: dict[str, T], name: str, definition: T, place: Place) -> None:
        first = self._places.setdefault((kind, name), place)
        if first is place:
            table[name] = definition
        else:
            where = str(first).removeprefix(f"{self._root}{os.sep}")
            fix = "Rename one."
            if kind == "tool":  # The registry has dealt with two functions, so this is an MCP server's.
                fix = f"Give this one another key, with the server's name for it: `other_{name}: {{name: {name}}}`."
            self._findings.refuse(place, f"The {kind} {quoted(name)} is already defined, at {where}. {fix}")

    def _tools(self, registry: Registry, fields: ProjectFile, known: Known) -> dict[str, Tool]:
        tools: dict[str, Tool] = {}
        for code in registry.tools.values():
            if tool := function_tool(code, known, self._findings):
                self._define("tool", tools, tool.name, tool, code.place)
        check_resources(registry, self._findings)
        for name, server in fields.mcp_servers.items():
            for tool in server.tool_definitions(name):
                place = fields.place.at("mcp_servers", name, "tools", tool.name)
                self._define("tool", tools, tool.name, tool, place)
        return tools

    def _agents(self, registry: Registry, files: dict[Path, Document | None], known: Known) -> dict[str, Agent]:
        declared = (*registry.agents.values(), *registry.model_agents.values())
        loaded = [code_agent(code, known, self._findings) for code in declared]
        loaded += [file_agent(doc[0], path.stem, doc[1], known, self._findings) for path, doc in files.items() if doc]
        agents: dict[str, Agent] = {}
        for agent, place in filter(None, loaded):
            self._define("agent", agents, agent.name, agent, place)
        for name in registry.colleague_handlers:
            place = registry.places["handler", name]
            if name not in known["agent"]:
                self._findings.refuse(place, unknown_name("agent", name, known["agent"]))
            elif name in agents and agents[name].runtime != "python":
                self._findings.refuse(place, f"{quoted(name)} answers from its transcript. Remove this handler.")
            elif name in agents and not agents[name].colleagues.answer:
                self._findings.warn(place, f"{quoted(name)} refuses questions. Remove this, or `colleagues.answer`.")
        for name, agent in agents.items():
            if agent.runtime == "python" and name not in registry.colleague_handlers:
                agents[name] = replace(agent, colleagues=replace(agent.colleagues, answer=False))
        return agents

    def _missions(self, registry: Registry, paths: list[Path], catalog: Catalog, known: Known) -> dict[str, Mission]:
        findings, configs = self._findings, list(registry.missions.items())
        for path in paths:
            if not is_token(mission_name(path)):
                message = f"A mission is addressed by its file's stem. Rename it to {TOKEN_RULE}."
                findings.refuse(Place(str(path)), message)
            if document := read_mission(path, findings):
                configs.append((mission_name(path), document))
        missions: dict[str, Mission] = {}
        for name, (config, place) in configs:
            if mission := check_and_compile(config, place, known, catalog, findings):
                self._define("mission", missions, name, mission, place)
        for name, (config, place) in configs:
            if self._places.get(("mission", name)) is place:
                check_subgraphs(name, catalog.missions | missions, config, place, findings)
        return missions

    def _sources(self, fields: ProjectFile) -> list[ProjectSource]:
        sources: dict[str, ProjectSource] = {}
        for index, source in fields.sources.items():
            place = fields.place.at("sources", index)
            try:
                request = source.request(self._root, place)
            except InvalidDefinitions as error:
                self._findings.mistakes += error.mistakes
            else:
                if not request.text.strip():
                    self._findings.warn(place, "This source is empty, and a revision never changes. Check its text.")
                self._define("source", sources, f"{source.source_id}, revision {source.revision}", request, place)
        return list(sources.values())


def _defined_names(
    project: Document | None, registry: Registry | None, agent_files: dict[Path, Document | None], missions: list[Path]
) -> Known:
    """A file that could not be read may define any name of its kinds, so those kinds are left out."""
    known: dict[str, set[str]] = {}
    if project:
        data = project[0]
        known["model"] = set(names_under(data, "models"))
        known["person"] = {OWNER, *names_under(data, "people")}
        known["caller"] = {name for name in known["person"] if value_under(data, "people", name, "role") == "caller"}
        known["person or group"] = {*known["person"], *names_under(data, "groups")}
    if registry:
        known["grader"] = set(registry.graders)
        known["guardrail"] = set(registry.guardrails)
        known["mission"] = {*registry.missions, *map(mission_name, missions)}
        in_files = (_agent_name(path, doc) for path, doc in agent_files.items())
        known["agent"] = {*registry.agents, *registry.model_agents, *in_files}
        known["agent or mission"] = known["agent"] | known["mission"]
    if project and registry:
        served = (names_under(data, "mcp_servers", server, "tools") for server in names_under(data, "mcp_servers"))
        known["tool"] = set(registry.tools).union(*served)
        known["agent or model"] = known["agent"] | known["model"]
    return known


def _with_names_of(catalog: Catalog, known: Known) -> Known:
    deployed = known_names(catalog)
    return {kind: {*own, *deployed[kind]} for kind, own in known.items()}


def _agent_name(path: Path, document: Document | None) -> str:
    data, place = document or (None, Place())
    name = data.get("name") if isinstance(data, dict) else None
    return name if isinstance(name, str) else place.spellings.get(("name",), path.stem)
