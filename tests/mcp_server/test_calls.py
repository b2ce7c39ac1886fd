"""Tool calls by the official client, on a real system."""

import asyncio
import base64

import pytest
from mcp import MCPError
from msgspec.structs import replace

from docs.manual import the_block
from mcp_server.clients import HANDSHAKE, NEWEST, Progress, User, each_version
from retinue_core.catalog.catalogs import Catalogs
from retinue_proto import limits
from support.waiting import open_requests, until

pytestmark = pytest.mark.slow
OWN = {"retinue_status", "retinue_answer", "retinue_abort"}
ODD_NAMES = ("größe", "retinue_abort")
PNG = b"\x89PNG\r\n\x1a\n and so on"


def inline(name, content):
    return {"name": name, "data": base64.b64encode(content).decode()}


async def facts(mcp, tool, **arguments):
    return (await mcp.call_tool(tool, arguments)).structured_content


async def code(mcp, tool, **arguments):
    result = await mcp.call_tool(tool, arguments)
    error = result.structured_content["error"]
    assert result.is_error and f"{error['code']}: {error['message']}" in result.content[0].text
    return error["code"]


@each_version
async def test_what_is_exposed_is_listed_and_runs(connect, version):
    async with connect(version) as mcp:
        tools = {tool.title or tool.name: tool for tool in (await mcp.list_tools()).tools if tool.name not in OWN}
        assert tools.keys() == {"clerk", "judge", "echo", "asker", "maker", "broken", "greet", "count", *ODD_NAMES}
        assert tools["echo"].description == "Says what it was given."
        assert {"task", "data", "files", "thread"} <= tools["echo"].input_schema["properties"].keys()
        assert tools["greet"].input_schema["required"] == ["who"]
        assert {name for name, tool in tools.items() if tool.output_schema} == {"judge", "greet"}
        for name in ODD_NAMES:
            assert (await mcp.call_tool(tools[name].name, {"task": "Go"})).content[0].text == name
        assert (await facts(mcp, "judge", task="Score"))["result"] == [3, 5]
        assert (await facts(mcp, "greet", who="you"))["result"]["task"] == "Hello you"
        assert (await facts(mcp, "count", input={"numbers": [1, 2]}))["result"]["data"] == [1, 2]
        with pytest.raises(MCPError, match="no tool 'internal'"):
            await mcp.call_tool("internal", {"task": "Go"})


@each_version
async def test_failures_and_bad_arguments_have_retinues_code(connect, version, client):
    elsewhere = (await client.run("internal", "Go")).session
    async with connect(version) as mcp:
        failed = await mcp.call_tool("broken", {"task": "Go"})
        assert failed.is_error and "exception: ValueError: The ledger is upside down" in failed.content[0].text
        assert failed.structured_content["status"] == "failed"
        for tool, arguments in [
            ("echo", {}),
            ("echo", {"task": "Go", "tsak": 1}),
            ("echo", {"task": "Go", "thread": 7}),
            ("echo", {"task": "Go", "thread": "a b"}),
            ("echo", {"task": "Go", "files": [{"name": "a/b", "data": ""}]}),
            ("count", {"numbers": [1]}),
            ("retinue_status", {"session": elsewhere, "wait": -1}),
            ("retinue_answer", {"session": elsewhere}),
        ]:
            assert await code(mcp, tool, **arguments) == "invalid", (tool, arguments)
        assert await code(mcp, "broken", task="Say too much", data=limits.MCP_RESULT_BYTES) == "oversized"
        assert "who" in (await facts(mcp, "greet", who=7))["error"]["message"]
        assert await code(mcp, "retinue_status", session=elsewhere) == "unknown_session"


@each_version
async def test_a_question_is_elicited_and_an_approval_is_not(connect, version, client):
    user, progress = User("A-7"), Progress()
    async with connect(version, user=user) as mcp:
        call = asyncio.create_task(mcp.call_tool("clerk", {"task": "Refund"}, progress_callback=progress))
        await until(lambda: "The work waits for a person." in progress)
        [approval] = await open_requests(client, progress.session)
        waiting = await facts(mcp, "retinue_status", session=progress.session, wait=0)
        assert waiting == {"session": progress.session, "status": "live", "questions": [], "waits_for_person": True}
        for answer in ("yes", None):
            asked = {"session": progress.session, "question": approval.task, "answer": answer}
            assert await code(mcp, "retinue_answer", **asked) == "invalid"
        await client.approve(approval.id)
        text = (await call).content[0].text
    assert user.asked == ["Which order?"] and text.startswith("Done: ") and "A-7" in text
    assert "".join(progress).count("Let me look.") == 1 and text in "".join(progress)


@each_version
async def test_with_no_elicitation_a_question_is_in_the_result(connect, version):
    async with connect(version, "shop") as mcp:
        result = await mcp.call_tool("asker", {"task": "Size", "data": 2})
        for number, answer in enumerate([{"eu": 42}, None]):
            session, [question] = map(result.structured_content.get, ("session", "questions"))
            assert question["text"] == f"Size {number}?" and question["text"] in result.content[0].text
            asked = {"session": session, "question": question["id"], "answer": answer}
            result = await mcp.call_tool("retinue_answer", asked)
        assert result.structured_content["result"] == [{"eu": 42}, None]
        assert await code(mcp, "retinue_answer", **asked) == "invalid"


@each_version
async def test_a_declined_form_gives_no_answer_and_a_closed_one_leaves_the_question(connect, version):
    async with connect(version, user=User(action="decline")) as mcp:
        assert (await facts(mcp, "asker", task="Size"))["result"] == [None]
    async with connect(version, user=(user := User(action="cancel")), wait=0.3) as mcp:
        told = await facts(mcp, "asker", task="Size")
        while not user.asked:
            told = await facts(mcp, "retinue_status", session=told["session"])
        assert [question["text"] for question in told["questions"]] == ["Size 0?"]
        aborted = await mcp.call_tool("retinue_abort", {"session": told["session"], "wait": 30})
        assert (aborted.is_error, aborted.structured_content["status"]) == (False, "aborted")


async def test_a_call_with_many_questions_returns_before_the_client_would_give_up(connect):
    async with connect(user=User("yes")) as mcp:
        told = await facts(mcp, "asker", task="Sure", data=11)
        assert told["status"] == "live"
        assert (await facts(mcp, "retinue_status", session=told["session"]))["result"] == ["yes"] * 11


@each_version
async def test_a_cancel_of_the_starting_call_aborts_and_one_of_a_later_call_does_not(connect, version, client):
    async def cancelled(tool, **arguments):
        progress = Progress()
        call = asyncio.create_task(mcp.call_tool(tool, arguments, progress_callback=progress))
        await until(lambda: "The work waits for a person." in progress)
        call.cancel()
        await asyncio.wait([call])
        return progress.session

    async with connect(version, "shop", user=User("A-7"), wait=0) as mcp:
        kept = (await facts(mcp, "clerk", task="Refund"))["session"]
        await cancelled("retinue_status", session=kept, wait=40)
    async with connect(version, "shop", user=User("A-7")) as mcp:
        assert (await client.result(await cancelled("clerk", task="Refund"))).status == "aborted"
    await client.approve((await open_requests(client, kept))[0].id)
    assert (await client.result(kept)).status == "completed"


@each_version
async def test_files_go_in_and_out(connect, version):
    files = [inline("a.png", PNG), inline("b.txt", "grüß".encode()), inline("c.wav", b"\0"), inline("d.bin", b"\0\xff")]
    async with connect(version, "shop") as mcp:
        made = await mcp.call_tool("maker", {"task": "Copy", "files": files, "data": 1})
        _, image, text, audio, other = made.content
        assert (image.type, image.mime_type, base64.b64decode(image.data)) == ("image", "image/png", PNG)
        assert (text.resource.text, audio.type, base64.b64decode(other.resource.blob)) == ("grüß", "audio", b"\0\xff")
        by_reference = made.structured_content["result"][1:2]
        large = await mcp.call_tool("maker", {"task": "Grow", "files": by_reference, "data": limits.MCP_INLINE_BYTES})
        assert f"/api/files.get?file_id={large.structured_content['result'][0]['file_id']}" in large.content[1].text


async def test_a_caller_learns_nothing_of_anothers(connect, name, client):
    async with connect(HANDSHAKE, "shop") as shop, connect(NEWEST, "rival") as rival:
        assert {tool.name for tool in (await rival.list_tools()).tools} == {"echo", "maker", *OWN}
        for hidden in ("asker", "internal", "nothing"):
            with pytest.raises(MCPError, match=f"no tool '{hidden}'"):
                await rival.call_tool(hidden, {"task": "Go"})

        turns = [(await facts(mcp, "echo", task="Hi", thread=name))["result"] for mcp in (shop, shop, rival)]
        assert [(turn["turns"], turn["context"].get("tenant")) for turn in turns] == [
            (0, "shop"),
            (1, "shop"),
            (0, None),
        ]

        made = await facts(shop, "maker", task="Copy", files=[inline("secret.txt", name.encode())], data=2)
        assert await code(rival, "maker", task="Copy", files=made["result"], data=1) == "missing"

        asking = await facts(shop, "asker", task="Size")
        real, unreal = asking["session"], asking["session"][:-24] + "0" * 24
        for tool, more in [
            ("retinue_status", {}),
            ("retinue_abort", {}),
            ("retinue_answer", {"question": asking["questions"][0]["id"], "answer": "mine"}),
        ]:
            of_real, of_unreal = [await rival.call_tool(tool, {"session": each} | more) for each in (real, unreal)]
            assert of_real.structured_content["error"]["code"] == "unknown_session"
            assert of_real.model_dump_json().replace(real, unreal) == of_unreal.model_dump_json()
        resumed = await rival.call_tool("echo", request_state=f"{real}/1")
        assert resumed.structured_content["error"]["code"] == "unknown_session"
        assert await facts(shop, "retinue_status", session=real) == asking
    await client.abort(real)


async def test_an_approver_is_offered_nothing(connect):
    async with connect(person="support") as mcp:
        with pytest.raises(MCPError, match="forbidden: support has the role approver"):
            await mcp.list_tools()
        assert await code(mcp, "echo", task="Go") == "forbidden"


async def test_with_nothing_exposed_there_are_no_tools_and_earlier_work_goes_on(connect, stores):
    async with connect() as mcp:
        asking = await facts(mcp, "asker", task="Size")
        catalogs = Catalogs(stores)
        _, before = await catalogs.current()
        await catalogs.change(lambda catalog: replace(catalog, expose=()))
        try:
            await until(lambda: has_no_tools(mcp))
            with pytest.raises(MCPError, match="no tool 'echo'"):
                await mcp.call_tool("echo", {"task": "Go"})
            asked = {"session": asking["session"], "question": asking["questions"][0]["id"], "answer": "9"}
            assert (await facts(mcp, "retinue_answer", **asked))["result"] == ["9"]
        finally:
            await catalogs.change(lambda catalog: replace(catalog, expose=before.expose))


async def has_no_tools(mcp):
    return not (await mcp.list_tools()).tools


async def test_the_manuals_example_waits_for_the_result(url, tokens, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    exec(the_block("docs/mcp-server.md", "mcp-server", "python").code, names := {})
    assert (await names["ask"](f"{url}?wait=0", tokens["shop"], "echo", "Hello"))["result"]["task"] == "Hello"
