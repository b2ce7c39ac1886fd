"""`retinue schema`."""

import json
from importlib.resources import files

from retinue_cli.output import report, report_json


def schema_file(name: str) -> bytes:
    return files("retinue_proto").joinpath("schemas", f"{name}.schema.json").read_bytes()


def show(name: str, as_line: bool) -> None:
    schema = json.loads(schema_file(name))
    if as_line:
        report_json(schema)
    else:
        report(json.dumps(schema, indent=2))
