"""A mission's file."""

from collections.abc import Mapping
from pathlib import Path

from retinue_core.definitions.documents import read_document
from retinue_core.definitions.fields import Known
from retinue_core.definitions.mistakes import Findings, InvalidDefinitions
from retinue_core.missions.compiler import check_and_compile
from retinue_proto.catalog import Tool
from retinue_proto.missions import Mission


def load_mission_file(path: Path) -> Mission:
    """Compile one file by itself, so no tool, agent or person is looked up. Raises InvalidDefinitions."""
    findings = Findings()
    mission = read_mission(path, {}, {}, findings)
    if mission is None or findings.mistakes:
        raise InvalidDefinitions(findings.mistakes)
    return mission


def read_mission(path: Path, known: Known, tools: Mapping[str, Tool], findings: Findings) -> Mission | None:
    document = read_document(path, findings)
    if document is None:
        return None
    config, place = document
    if isinstance(config, dict) and config.get("name") is None:
        config["name"] = path.stem
    return check_and_compile(config, place, known, tools, findings)
