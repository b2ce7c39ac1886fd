"""Say which agents and missions can be started."""

from importlib.resources import files

import msgspec

from retinue_core.catalog.catalogs import Catalogs
from retinue_core.service.api import handles
from retinue_core.service.room import make_room
from retinue_proto import verbs
from retinue_proto.api import ApiRequest
from retinue_proto.finding import AgentList, AgentSummary, MissionSummary

_BRIEF_SCHEMA = files("retinue_proto") / "schemas/brief.schema.json"


class AgentVerbs:
    def __init__(self, catalogs: Catalogs) -> None:
        self._catalogs = catalogs
        self._brief_schema = msgspec.json.decode(_BRIEF_SCHEMA.read_bytes())

    @handles(verbs.AGENTS_LIST)
    async def _list(self, request: ApiRequest) -> AgentList:
        _, catalog = await self._catalogs.current()
        await make_room()
        return AgentList(
            [
                AgentSummary(
                    name,
                    agent.description,
                    agent.runtime,
                    self._brief_schema,
                    agent.output_schema,
                    name in catalog.expose,
                )
                for name, agent in sorted(catalog.agents.items())
            ],
            [
                MissionSummary(name, mission.goal, mission.input_schema, mission.returns_schema, name in catalog.expose)
                for name, mission in sorted(catalog.missions.items())
            ],
        )
