"""List what a release fixes, one fact a line, so that an addition adds lines and a break takes one away.

`python -m release.pins` adds what is new to public.txt and stored.txt. It never removes a line.
"""

import dataclasses
import inspect
import pkgutil
import re
from pathlib import Path

import msgspec
import typer.main
from msgspec.inspect import StructType, multi_type_info

import retinue
import retinue.testing
from release.stored_records import RELEASED_AS, STORED
from retinue.builder import CompiledMission, MissionBuilder
from retinue.context import Evidence
from retinue.watch import Watch
from retinue_cli.arguments import cli
from retinue_console.a2a import app as a2a
from retinue_console.app import build_app
from retinue_console.door import Door
from retinue_console.endpoints import Endpoints
from retinue_core.config.local import Runtime
from retinue_core.config.settings import Settings, variable
from retinue_proto import subjects

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
SCHEMAS = ROOT / "proto/retinue_proto/schemas"


def public():
    for module in (retinue, retinue.testing):
        for name in module.__all__:
            yield from _python(f"{module.__name__}.{name}", getattr(module, name))
    # Not exported, but handed to the user.
    for handed in (Evidence, Watch, MissionBuilder, CompiledMission):
        yield from _members(handed.__name__, handed)
    yield from _command("retinue", typer.main.get_command(cli))
    yield from _subjects()
    for route in Endpoints(None).routes():
        yield f"http {'POST' if 'POST' in route.methods else 'GET'} /api{route.path}"
    yield from (f"http {route.path}" for route in build_app(Settings(), Door(None), None)._app.routes if route.path)
    yield from (f"http /a2a{route.path_format}" for route in a2a.build(Settings()).routes)
    for kind in ("project", "agent", "mission"):
        schema = msgspec.json.decode((SCHEMAS / f"{kind}.schema.json").read_bytes())
        yield from (f"key {kind} {key}" for key in _keys("", schema, schema["definitions"]))
    yield from (f"setting {variable(field)}" for field in Settings.__struct_fields__)
    yield from (f"runtime.json {field}" for field in Runtime.__struct_fields__)
    for source in (*ROOT.glob("services/*/metrics.py"), ROOT / "shared/retinue_core/service/health.py"):
        yield from (f"metric {name}" for name in re.findall(r'"(retinue_\w+)"', source.read_text()))


def _python(name, thing):
    yield f"python {name}"
    if inspect.isclass(thing):
        yield from _members(name, thing)
        thing = thing if issubclass(thing, msgspec.Struct) else vars(thing).get("__init__")
    if getattr(thing, "__module__", "").startswith("retinue") and callable(thing):
        yield from _parameters(name, thing)


def _members(name, owner):
    fields = [field.name for field in dataclasses.fields(owner)] if dataclasses.is_dataclass(owner) else []
    assigned = re.findall(r"self\.(\w+)(?::.+)? = ", inspect.getsource(owner))
    for member in {*vars(owner), *fields, *assigned}:
        if not member.startswith("_"):
            value = vars(owner).get(member)
            yield from _python(f"{name}.{member}", value if inspect.isfunction(value) else None)


def _parameters(name, function):
    given = [parameter for parameter in inspect.signature(function).parameters.values() if parameter.name != "self"]
    for place, parameter in enumerate(given, 1):
        where = f" at {place}" if parameter.kind <= parameter.POSITIONAL_OR_KEYWORD else ""
        yield f"python {name}({parameter.replace(annotation=parameter.empty)}{where})"


def _command(name, command):
    yield f"command {name}"
    for parameter in command.params:
        yield from (f"command {name} {option}" for option in (*parameter.opts, *parameter.secondary_opts))
    for word, below in getattr(command, "commands", {}).items():
        yield from _command(f"{name} {word}", below)


def _keys(parent, schema, definitions):
    """The keys that a file may have, each after the key that it stands under. Dotted keys follow from these."""
    if not isinstance(schema, dict):
        return
    if (name := schema.get("$ref", "").rpartition("/")[2]) in definitions:
        yield from _keys(parent, definitions[name], {key: each for key, each in definitions.items() if key != name})
    for key, below in schema.get("properties", {}).items():
        if "." not in key and "$" not in key:
            yield f"{parent}{key}"
            yield from _keys(f"{key}.", below, definitions)
    parts = [schema.get(word) for word in ("items", "additionalProperties", "then", "else")]
    for below in (*parts, *(each for word in ("anyOf", "oneOf", "allOf") for each in schema.get(word, ()))):
        yield from _keys(parent, below, definitions)


def _subjects():
    document = msgspec.json.decode((SCHEMAS / "asyncapi.json").read_bytes())
    yield from (f"subject {channel['address']}" for channel in document["channels"].values() if channel.get("address"))
    yield from (f"header {value}" for name, value in vars(subjects).items() if name.endswith("_HEADER"))
    for name, schema in document["components"]["schemas"].items():
        yield from (f"json {name}.{field}" for field in schema.get("properties", ()))


def stored():
    """A default is not stored, so it is part of the format. So is a field's place, in a record that is an array."""
    shapes = [pkgutil.resolve_name(f"{module}:{name}") for module, names in STORED.items() for name in names.split()]
    for record in _records(multi_type_info(shapes), set()):
        name = RELEASED_AS.get(record.cls.__name__, record.cls.__name__)
        name += f" tagged {record.tag}" if record.tag else ""
        yield name
        for place, field in enumerate(record.fields):
            default = field.default_factory() if field.default_factory is not msgspec.NODEFAULT else field.default
            shown = "" if field.required else f" = {msgspec.json.encode(default).decode()}"
            yield f"{name}: {field.encode_name}{f' at {place}' if record.array_like else ''}{shown}"


def _records(types, seen):
    for each in types:
        if isinstance(each, StructType) and each.cls not in seen:
            seen.add(each.cls)
            yield each
            yield from _records([field.type for field in each.fields], seen)
        inner = (getattr(each, part) for part in ("type", "item_type", "value_type") if hasattr(each, part))
        yield from _records([*inner, *getattr(each, "types", ()), *getattr(each, "item_types", ())], seen)


PINS = {HERE / "public.txt": public, HERE / "stored.txt": stored}

if __name__ == "__main__":
    for file, current in PINS.items():
        pinned = file.read_text().splitlines() if file.exists() else []
        file.write_text("".join(f"{line}\n" for line in sorted({*pinned, *current()})))
