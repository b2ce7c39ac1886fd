"""The agent card of an agent or a mission."""

from importlib.metadata import version

import msgspec
from a2a import types as wire
from a2a.utils.constants import PROTOCOL_VERSION_1_0, TransportProtocol

from retinue_console.conversations import Offer
from retinue_console.responses import JSON
from retinue_proto.finding import AgentSummary

TEXT, ANY_FILE = "text/plain", "*/*"


def card_of(offer: Offer, url: str) -> wire.AgentCard:
    if isinstance(offer, AgentSummary):
        kind, takes, schemas = "agent", [TEXT, JSON, ANY_FILE], {"Its result": offer.output_schema}
    else:
        kind, schemas = "mission", {"Its input, as one data part,": offer.input_schema}
        schemas["Its result"] = offer.returns_schema
        takes = [JSON, *(mode for mode in (TEXT, ANY_FILE) if fields_taking(mode, offer))]
    about = offer.description or f"The {kind} {offer.name}."
    told = (f"{what} has this JSON Schema: {msgspec.json.encode(s).decode()}" for what, s in schemas.items() if s)
    bearer = wire.HTTPAuthSecurityScheme(scheme="Bearer", description="A token from `retinue token PERSON`.")
    return wire.AgentCard(
        name=offer.name,
        description=about,
        version=version("retinue"),
        supported_interfaces=[
            wire.AgentInterface(
                url=url, protocol_binding=TransportProtocol.JSONRPC.value, protocol_version=PROTOCOL_VERSION_1_0
            )
        ],
        capabilities=wire.AgentCapabilities(streaming=True, push_notifications=False, extended_agent_card=False),
        security_schemes={"bearer": wire.SecurityScheme(http_auth_security_scheme=bearer)},
        security_requirements=[wire.SecurityRequirement(schemes={"bearer": wire.StringList()})],
        default_input_modes=takes,
        default_output_modes=[TEXT, JSON, ANY_FILE],  # Any result may refer to a file.
        skills=[wire.AgentSkill(id=offer.name, name=offer.name, description="\n\n".join([about, *told]), tags=[kind])],
    )


def fields_taking(mode: str, mission: Offer) -> list[str]:
    """The fields of a mission's input that can hold a text, or a file's reference."""
    wanted = "string" if mode == TEXT else "object"
    fields = mission.input_schema.get("properties", {})
    return [name for name, field in fields.items() if isinstance(field, dict) and wanted in field.get("type", wanted)]
