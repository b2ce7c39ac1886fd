"""The generated files, and the text that each should have."""

import json
from pathlib import Path

from schemas.asyncapi import asyncapi
from schemas.brief_schema import brief_schema
from schemas.editor_schemas import agent_schema, mission_schema, project_schema

CHECKOUT = Path(__file__).parents[2]
FOLDER = CHECKOUT / "proto/retinue_proto/schemas"
GENERATORS = {
    "agent.schema.json": agent_schema,
    "mission.schema.json": mission_schema,
    "project.schema.json": project_schema,
    "brief.schema.json": brief_schema,
    "asyncapi.json": asyncapi,
}


def generated_text(name: str) -> str:
    return json.dumps(GENERATORS[name](), indent=2) + "\n"
