"""A mission's file."""

from pathlib import Path
from typing import Any

from retinue_core.errors.mistakes import Findings, InvalidDefinitions, Place
from retinue_core.missions.compiler import check_and_compile
from retinue_core.parsing.documents import read_document
from retinue_core.project.layout import mission_name
from retinue_proto.catalog import Catalog
from retinue_proto.missions import Mission


def load_mission_file(path: Path) -> Mission:
    """Compile one file by itself, so no name of a project is looked up. Raises InvalidDefinitions."""
    findings = Findings()
    document = read_mission(path, findings)
    mission = check_and_compile(*document, {}, Catalog(), findings) if document else None
    if mission is None or findings.mistakes:
        raise InvalidDefinitions(findings.mistakes)
    return mission


def read_mission(path: Path, findings: Findings) -> tuple[Any, Place] | None:
    """The file's config and its place, or None if it cannot be read at all."""
    document = read_document(path, findings)
    if document and isinstance(config := document[0], dict) and config.get("name") is None:
        config["name"] = mission_name(path)
    return document
