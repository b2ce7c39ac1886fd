import ast
import json

import pytest

from retinue_core.missions.compiler import compile_mission
from retinue_core.missions.describe import describe_mission
from schemas.documents import CHECKOUT, FOLDER, GENERATORS, generated_text
from schemas.verbs import VERBS

ASYNCAPI = json.loads((FOLDER / "asyncapi.json").read_bytes())


@pytest.mark.parametrize("name", GENERATORS)
def test_a_generated_file_is_current(name):
    is_current = (FOLDER / name).read_text("utf-8") == generated_text(name)
    assert is_current, f"{name} is stale. Run `make schemas`."


def registrations():
    """Each `serve("verb", Request, self._handler)` of the services: the verb, the request and the reply."""
    for path in (CHECKOUT / "services").rglob("*.py"):
        if ".serve(" not in (source := path.read_text("utf-8")):
            continue
        nodes = list(ast.walk(ast.parse(source)))
        returns = {node.name: node.returns for node in nodes if isinstance(node, ast.AsyncFunctionDef)}
        for node in nodes:
            match node:
                case ast.Call(ast.Attribute(attr="serve"), [verb, request, handler]):
                    method = handler.body.func if isinstance(handler, ast.Lambda) else handler
                    yield verb.value, *(ast.unparse(n).rpartition(".")[2] for n in (request, returns[method.attr]))


def test_the_document_has_each_verb_as_its_service_registers_it():
    registered = {verb: (request, reply.partition("[")[0]) for verb, request, reply in registrations()}
    assert registered == {name: (verb.request.__name__, verb.reply.__name__) for name, verb in VERBS.items()}
    addresses = {channel["address"] for channel in ASYNCAPI["channels"].values()}
    assert {f"{{namespace}}.api.{verb}" for verb in registered} <= addresses


def test_the_document_has_each_field_of_a_compiled_mission():
    compiled = describe_mission(compile_mission({"name": "m", "goalTemplate": "Why?"}))
    assert [*compiled] == ASYNCAPI["components"]["schemas"]["CompiledMission"]["required"]
