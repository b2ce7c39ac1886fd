"""Files by each way in, and what the store keeps of them."""

import base64
import hashlib
import json
import random
import subprocess
import sys

import httpx2
import pytest

from retinue import DelegationInput, File, RetinueError
from retinue_core.auth.tokens import issue_token
from retinue_core.bus.blobs import UPLOAD
from retinue_core.bus.connection import Bus
from retinue_core.retention import pruning
from retinue_proto import limits
from support.waiting import open_requests


def inline(content, name="a.bin"):
    return {"name": name, "media_type": "application/x-test", "data": base64.b64encode(content).decode()}


async def verb(plain, name, /, **fields):
    return json.loads((await plain.nats.request(f"retinue.api.{name}", json.dumps(fields).encode(), 10)).data)


async def code_of(awaitable):
    with pytest.raises(RetinueError) as caught:
        await awaitable
    return caught.value.code


@pytest.mark.slow
async def test_the_largest_file_goes_there_and_back_and_through_a_retry(system, client, name, tmp_path):
    (path := tmp_path / "large.bin").write_bytes(content := random.Random(name).randbytes(limits.FILE_BYTES))
    brief = DelegationInput(name, data={"n": 0}, files=[File(path), File.from_bytes(b"", "empty")])
    assert (await client.run("filer", brief, session=name)).status == "failed"
    path.unlink()
    system.ledger.open_gate(name)
    result = (await client.result(await client.retry(name))).result
    assert (result["data"], result["files"][0]["name"]) == ({"n": 0}, "reversed large.bin")
    assert [await client.read_file(file) for file in result["files"]] == [content[::-1], b""]


async def test_a_published_brief_is_the_same_request_with_its_bytes_or_with_their_id(system, client, plain, name):
    system.ledger.open_gate(name)
    file = inline(content := name.encode() * 30_000)  # Far over delegation_max_bytes, which files do not count in.
    body = json.dumps({"task": name, "files": [file]}).encode()
    await plain.nats.request("retinue.delegate.filer", body, headers={"Retinue-Session": name})
    assert await client.read_file((await client.result(name)).result["files"][0]) == content[::-1]

    stored = await verb(plain, "files.put", **file)
    assert (stored["file_id"], stored["size"]) == (hashlib.sha256(content).hexdigest(), len(content))
    by_id = {key: stored[key] for key in ("name", "media_type", "file_id")}
    assert await client.delegate("filer", {"task": name, "files": [by_id]}, session=name) == name
    assert await code_of(client.delegate("filer", {"task": name, "files": [inline(b"x")]}, session=name)) == "conflict"


async def test_parts_are_joined_within_the_limit_and_are_no_files(client, plain, name):
    part = (await verb(plain, "files.put", part=True, **inline(piece := name.encode().ljust(limits.MIB))))["file_id"]
    whole = await verb(plain, "files.put", name="two", parts=[part, part])
    assert await client.read_file(whole) == piece * 2
    for fields, code in [
        ({"parts": [part] * 21}, "oversized"),
        ({"parts": [whole["file_id"]]}, "missing"),
        ({"parts": ["../x"]}, "invalid"),
        ({"parts": [part], "data": ""}, "invalid"),
        ({"data": "not base64!"}, "invalid"),
        ({"data": "", "name": "a/b"}, "invalid"),
    ]:
        assert (await verb(plain, "files.put", **fields))["error"]["code"] == code, fields
    assert await code_of(client.read_file(part)) == "missing"


async def test_a_client_fits_its_parts_to_the_brokers_limit(client, name, monkeypatch):
    monkeypatch.setattr(Bus, "max_body", 100 * limits.KIB)
    content = random.Random(name).randbytes(limits.MIB)
    assert await client.read_file(await client.put_file(File.from_bytes(content, "a"))) == content


async def test_a_digest_of_anything_but_a_file_reads_nothing(client, plain, name):
    digest = await client.put_source(name, "r1", f"Secret {name}", allowed_agents=["echo"])
    posed = {"name": "a.txt", "media_type": "text/plain", "file_id": digest}
    assert await code_of(client.read_file(digest)) == "missing"
    assert await code_of(client.delegate("filer", {"task": "Go", "files": [posed]})) == "missing"
    assert (await verb(plain, "files.put", parts=[digest]))["error"]["code"] == "missing"
    assert (await client.result(await client.start_mission("flip", {"scan": posed}))).error.code == "missing"


async def test_over_http(system, stores, name):
    system.ledger.open_gate(name)
    content, token = random.Random(name).randbytes(3 * limits.MIB), await issue_token(stores, "owner")
    options = {"base_url": f"{system.runtime.http_url}/api", "headers": {"Authorization": f"Bearer {token}"}}
    async with httpx2.AsyncClient(trust_env=False, timeout=30, **options) as http, system.client() as client:
        stored = (await http.post("/files.put?name=a.bin&media_type=application/x-test", content=content)).json()
        assert (await http.post("/files.put", json=inline(content))).json() == stored
        started = await http.post("/delegate", json={"agent": "filer", "input": {"task": name, "files": [stored]}})
        [file] = (await client.result(started.json()["session"])).result["files"]
        asked = {"file_id": file["file_id"]}
        raw = await http.get("/files.get", params=asked, headers={"Accept": "application/octet-stream"})
        wrapped = (await http.get("/files.get", params=asked)).json()
        assert raw.content == base64.b64decode(wrapped["data"]) == content[::-1]
        assert (await http.post("/files.put?name=a", content=bytes(limits.FILE_BYTES + 1))).status_code == 413


def test_too_much_on_standard_input_is_refused_without_a_false_size():
    command = [sys.executable, "-m", "retinue_cli", "file", "put", "-"]
    refused = subprocess.run(command, input=bytes(limits.FILE_BYTES + 1000), capture_output=True, timeout=90)
    assert b"(oversized): Standard input holds more than 20 MiB" in refused.stderr


@pytest.mark.slow
def test_from_the_command_line(system, name, tmp_path):
    system.ledger.open_gate(name)
    (path := tmp_path / "a.txt").write_text(name)
    delegated = system.command("delegate", "filer", name, "--file", path, "--input", "[1]", "--json")
    result = json.loads(delegated.stdout)["result"]
    ran = json.loads(system.command("run", "flip", "--file", f"scan={path}", "--json").stdout)
    assert result == {"data": [1], "files": [ran["result"]]}
    assert system.command("file", "get", ran["result"]["file_id"], "-").stdout == name[::-1]
    assert system.command("file", "put", path).stdout.strip() == hashlib.sha256(name.encode()).hexdigest()


@pytest.mark.slow
async def test_a_prune_keeps_the_files_that_are_referred_to_and_fresh_uploads(
    system, client, stores, name, monkeypatch
):
    async def is_stored(content):
        try:
            return await client.read_file(hashlib.sha256(content).hexdigest()) == content
        except RetinueError:
            return False

    monkeypatch.setattr(limits, "SHORTEST_GRACE", 0)  # Nothing is in flight.
    hidden, given, done, uploaded = (f"{what} {name}".encode() for what in ("hidden", "given", "done", "uploaded"))
    system.ledger.open_gate(name)
    await client.run("filer", {"task": name, "files": [inline(done)]})
    await client.put_file(File.from_bytes(uploaded, "a"))
    await client.delegate("hoarder", {"task": hidden.decode(), "files": [inline(given)]}, session=name)
    [question] = await open_requests(client, name)

    await pruning.prune(stores, 0)
    assert [await is_stored(each) for each in (hidden, given, uploaded, done, done[::-1])] == [True] * 3 + [False] * 2
    await client.answer(question.id, "Yes")
    await client.result(name)
    monkeypatch.setitem(pruning.LIFETIMES, UPLOAD, 0)
    await pruning.prune(stores, 0)
    assert [await is_stored(each) for each in (hidden, given, uploaded)] == [False] * 3
