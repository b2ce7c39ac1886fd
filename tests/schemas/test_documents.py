import ast
import inspect
import json

from retinue import BlockingClient, Client
from retinue_core.generators.__main__ import PUBLIC_API, SCHEMAS, generated_files
from retinue_core.missions.compiler import compile_mission
from retinue_core.missions.describe import describe_mission
from retinue_proto import verbs

ASYNCAPI = json.loads((SCHEMAS / "asyncapi.json").read_bytes())


def test_the_generated_files_are_current():
    stale = [path.name for path, text in generated_files().items() if path.read_text("utf-8") != text]
    assert not stale, "Run `make schemas`."


def test_the_document_has_each_public_verb_and_no_internal_subject():
    addresses = {channel["address"] or "" for channel in ASYNCAPI["channels"].values()}
    assert {each for each in addresses if ".api." in each} == {f"{{namespace}}.api.{v.name}" for v in verbs.PUBLIC}
    assert not any(".internal." in each for each in addresses)


def test_the_blocking_client_and_its_stub_have_each_method_of_the_client():
    def public(owner):
        return {name for name, _ in inspect.getmembers(owner, inspect.isfunction) if not name.startswith("_")}

    stub = ast.parse((PUBLIC_API / "blocking_methods.pyi").read_text("utf-8")).body[-1]
    stubbed = {method.name for method in stub.body if isinstance(method, ast.FunctionDef)}
    assert public(Client) == public(BlockingClient) == stubbed | {"stream", "watch"}


def test_the_document_has_each_field_of_a_compiled_mission():
    compiled = describe_mission(compile_mission({"name": "m", "goalTemplate": "Why?"}))
    assert [*compiled] == ASYNCAPI["components"]["schemas"]["CompiledMission"]["required"]
