"""`make schemas`: write each generated file."""

import json
from pathlib import Path

import retinue_proto
from retinue_core.generators.asyncapi import asyncapi
from retinue_core.generators.blocking_stub import blocking_stub
from retinue_core.generators.brief_schema import brief_schema
from retinue_core.generators.editor_schemas import agent_schema, mission_schema, project_schema
from retinue_core.generators.openapi import openapi
from retinue_core.generators.python_reference import python_reference

SCHEMAS = Path(retinue_proto.__file__).parent / "schemas"
ROOT = Path(__file__).parents[3]
PUBLIC_API = ROOT / "shared/retinue"  # Read as text, since that package is a layer above this one.


def generated_files() -> dict[Path, str]:
    documents = {
        "agent.schema.json": agent_schema(),
        "mission.schema.json": mission_schema(),
        "project.schema.json": project_schema(),
        "brief.schema.json": brief_schema(),
        "asyncapi.json": asyncapi(),
        "openapi.json": openapi(),
    }
    files = {SCHEMAS / name: json.dumps(document, indent=2) + "\n" for name, document in documents.items()}
    return files | {
        PUBLIC_API / "blocking_methods.pyi": blocking_stub((PUBLIC_API / "client.py").read_text("utf-8")),
        ROOT / "docs/python.md": python_reference(ROOT),
    }


if __name__ == "__main__":
    for path, text in generated_files().items():
        path.write_text(text, encoding="utf-8")
        print(path)
