"""The OpenAPI document is served, and is true of the API."""

import shutil
import subprocess

import pytest

from retinue_console.access import VERBS_OF
from retinue_proto import verbs
from support.system import BreakableSystem


async def test_it_needs_no_token_and_has_every_public_verb(person):
    http = person("shop").http
    del http.headers["Authorization"]
    paths = (await http.get("/openapi.json")).json()["paths"]
    methods = {path.removeprefix("/api/"): list(item) for path, item in paths.items()}
    assert methods == {verb.name: [verb.http.lower()] for verb in verbs.PUBLIC} | {"session.stream": ["get"]}


@pytest.mark.slow
@pytest.mark.timeout(300)
@pytest.mark.skipif(not shutil.which("schemathesis"), reason="schemathesis is not on PATH")
@pytest.mark.parametrize(("who", "role"), [("owner", "operator"), ("shop", "caller"), ("support", "approver")])
def test_schemathesis_finds_no_fault_and_no_reply_that_departs_from_it(who, role, request, tmp_path):
    with BreakableSystem(request.path.parent / "project", console=True) as system:
        with system.blocking_client() as client:
            client.run("echo", "Something to find")
        checks = "not_a_server_error,content_type_conformance,response_schema_conformance,ignored_auth"
        options = [f"--checks={checks}", "--max-examples=15", "--seed=1", "--phases=coverage,fuzzing"]
        options += ["--exclude-path=/api/graph.watch", f"--header=Authorization: Bearer {system.token(who)}"]
        if role in VERBS_OF:  # All other verbs refuse it alike, so one stands for them.
            paths = [*(verb.name for verb in VERBS_OF[role]), "session.stream", "schedules.list"]
            options += [f"--include-path=/api/{path}" for path in paths if path != "graph.watch"]
        command = ["schemathesis", "run", f"{system.runtime.http_url}/openapi.json", *options]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout
        assert "Traceback" not in system.output
