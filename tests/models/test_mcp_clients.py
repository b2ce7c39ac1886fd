"""Against real MCP servers, each in a process of its own."""

import asyncio
import os
import signal
import socket
import subprocess
import sys
import traceback
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
import pytest_asyncio
from msgspec.structs import replace

from retinue import File
from retinue_core.formats.values import to_json
from retinue_proto import limits
from retinue_proto.base import RetinueError
from retinue_proto.catalog import McpServer
from retinue_worker.tools.invocation import CallLost
from retinue_worker.tools.mcp import McpClients
from retinue_worker.tools.mcp.connection import Connection
from support.ports import reserve_port
from support.waiting import until

pytestmark = pytest.mark.xdist_group("models")  # The SDKs take seconds to import, so one process does it.

COMMAND = (sys.executable, str(Path(__file__).with_name("mcp_server.py")))
STDIO = McpServer(COMMAND, pass_env=("SHOP_PIN", "SHOP_UNSET"))
PIN = "pin-4711-4711"


@pytest.fixture
async def clients(tmp_path, monkeypatch):
    monkeypatch.setenv("SHOP_PIN", PIN)
    clients = McpClients(tmp_path)
    yield clients
    await clients.close()


class HttpShop:
    def __init__(self, directory):
        self.directory, self.port = directory, reserve_port()
        self.start()
        self.server = McpServer(url=f"http://127.0.0.1:{self.port}/mcp", token_env="SHOP_PIN")

    def start(self):
        with socket.create_server(("127.0.0.1", self.port)) as listener:
            descriptor = listener.fileno()
            self.process = subprocess.Popen([*COMMAND, str(descriptor)], pass_fds=[descriptor], cwd=self.directory)

    def stop(self):
        self.process.kill()
        self.process.wait()


@pytest.fixture
def http(clients, tmp_path):
    shop = HttpShop(tmp_path)
    yield shop
    shop.stop()


async def call(clients, server, tool, args):
    """As a tool's task does."""
    connection = await clients.connect("shop", server)
    connection.offer(tool)
    return (await connection.call(tool, args)).result


def ledger(directory):
    return (directory / "ledger").read_text().splitlines() if (directory / "ledger").exists() else []


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


async def refusal(awaitable):
    with pytest.raises(RetinueError) as caught:
        await awaitable
    assert PIN not in "".join(traceback.format_exception(caught.value))
    return caught.value


@pytest.mark.asyncio(loop_scope="class")
class TestEitherTransport:
    """A server takes a second to start, so these share one."""

    @pytest.fixture(scope="class", params=["stdio", "http"])
    @classmethod
    def directory(cls, request, tmp_path_factory):
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("SHOP_PIN", PIN)
            yield tmp_path_factory.mktemp(request.param, numbered=False)

    @pytest_asyncio.fixture(scope="class", loop_scope="class")
    @classmethod
    async def clients(cls, directory):
        clients = McpClients(directory)
        yield clients
        await clients.close()

    @pytest.fixture(scope="class")
    @classmethod
    def http(cls, directory):
        shop = HttpShop(directory) if directory.name == "http" else None
        yield shop
        if shop:
            shop.stop()

    @pytest.fixture
    def shop(self, directory, http):
        (directory / "ledger").unlink(missing_ok=True)
        if http and http.process.poll() is not None:
            http.start()
        return http.server if http else STDIO

    async def test_tools_are_described_and_called(self, clients, shop):
        offer = await clients.tool("shop", shop, "add")
        assert (offer.name, offer.description, offer.parameters["required"]) == ("add", "Add two numbers.", ["a", "b"])
        assert await call(clients, shop, "add", {"a": 1, "b": 2}) == {"sum": 3}
        assert (
            await call(clients, shop, "picture", {})
            == f"A dot\n{to_json(File.from_bytes(b'dot', 'image.png')).decode()}"
        )
        large = await call(clients, shop, "repeat", {"text": "æ\r\n!", "times": 1_000_000})
        assert (len(large), large.count("æ\r\n!")) == (4_000_000, 1_000_000)

        failed = await refusal(call(clients, shop, "refuse", {}))
        assert failed.code == "tool_error" and "No stock for [SHOP_PIN]" in failed.message
        assert (await refusal(call(clients, shop, "add", {"a": "x"}))).code == "tool_error"
        for attempt in clients.tool("shop", shop, "ad"), call(clients, shop, "ad", {}):
            unknown = await refusal(attempt)
            assert unknown.code == "unknown_tool" and "Did you mean 'add'?" in unknown.message

    async def test_callers_share_a_server_and_cancelling_one_spares_the_rest(self, clients, shop, directory):
        first = asyncio.create_task(clients.connect("shop", shop))
        await asyncio.sleep(0)
        calls = [asyncio.create_task(call(clients, shop, "wait_for", {"file": f"f{n}"})) for n in range(20)]
        abouts = asyncio.gather(*(call(clients, shop, "about", {}) for _ in range(5)))
        first.cancel()
        await until(lambda: len(ledger(directory)) == 20)
        calls[0].cancel()
        for n in range(1, 20):
            (directory / f"f{n}").touch()
        assert await asyncio.gather(*calls[1:]) == [f"f{n}" for n in range(1, 20)]
        last = await call(clients, shop, "about", {})
        assert {about["pid"] for about in await abouts} == {last["pid"]}

    async def test_a_call_that_is_cut_off_is_lost_and_not_sent_again(self, clients, shop, directory):
        assert isinstance(await refusal(call(clients, shop, "crash", {})), CallLost)
        assert ledger(directory) == ["crash"]


@pytest.mark.parametrize("cursors", [["next", None], ["", None], ["next", ""]])
async def test_every_page_of_tools_is_read_whatever_an_empty_cursor_means(tmp_path, cursors):
    async def list_tools(cursor):
        page = int(cursor == cursors[0])
        tool = SimpleNamespace(name=f"tool{page}", description=None, input_schema={})
        return SimpleNamespace(tools=[tool], next_cursor=cursors[page])

    connection = Connection("shop", STDIO, tmp_path)
    connection._client = SimpleNamespace(list_tools=list_tools)
    assert (await connection.refresh(), list(connection.tools)) == (True, ["tool0", "tool1"])


async def test_a_command_gets_little_is_restarted_when_dead_and_ends_on_close(clients, tmp_path, monkeypatch):
    monkeypatch.setenv("OTHER_SETTING", "private")
    about = await call(clients, STDIO, "about", {})
    assert about["directory"] == str(tmp_path)
    assert about["environment"]["SHOP_PIN"] == PIN and "OTHER_SETTING" not in about["environment"]
    (tmp_path / "upgraded").touch()
    os.kill(about["pid"], signal.SIGKILL)
    abouts = await asyncio.gather(*(call(clients, STDIO, "about", {}) for _ in range(5)))
    [pid] = {about["pid"] for about in abouts}
    assert (await clients.tool("shop", STDIO, "add")).description == "Add, upgraded."
    waiting = asyncio.create_task(call(clients, STDIO, "wait_for", {"file": "never"}))
    await until(lambda: ledger(tmp_path))
    await clients.close()
    assert isinstance(await refusal(waiting), CallLost)
    await until(lambda: is_gone(pid))


async def test_an_http_server_needs_its_token_and_may_restart(clients, http, tmp_path, monkeypatch):
    monkeypatch.setenv("WRONG", "abc")
    wrong = await refusal(clients.connect("shop", replace(http.server, token_env="WRONG")))
    assert wrong.code == "mcp_unavailable" and "HTTP 401" in wrong.message and "abc" not in wrong.message
    assert (
        "SHOP_UNSET" in (await refusal(clients.connect("shop", replace(http.server, token_env="SHOP_UNSET")))).message
    )
    await clients.connect("shop", http.server)
    http.stop()
    down = await refusal(call(clients, http.server, "add", {"a": 1, "b": 2}))
    assert down.code == "mcp_unavailable" and http.server.url in down.message
    (tmp_path / "upgraded").touch()
    http.start()
    assert await call(clients, http.server, "added", {}) == {"result": "new"}


@pytest.mark.parametrize(
    ("command", "said"),
    [
        (("no-such-server",), "not found"),
        (("sh", "-c", "echo bad pin $SHOP_PIN >&2"), "bad pin [SHOP_PIN]"),
    ],
)
async def test_a_command_that_does_not_start_says_why(clients, command, said):
    error = await refusal(clients.connect("shop", replace(STDIO, command=command)))
    assert error.code == "mcp_unavailable" and said in error.message and command[0] in error.message


async def test_a_silent_command_is_given_up_and_ended(clients, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MCP_CONNECT_TIMEOUT", 0.5)
    error = await refusal(clients.connect("shop", McpServer(("sh", "-c", "echo $$ > ledger; cat > /dev/null"))))
    assert error.code == "mcp_unavailable" and "did not answer" in error.message
    await until(lambda: all(is_gone(int(pid)) for pid in ledger(tmp_path)))


async def test_a_missing_extra_is_named(clients, monkeypatch):
    monkeypatch.setitem(sys.modules, "mcp", None)
    error = await refusal(clients.connect("shop", STDIO))
    assert error.code == "mcp_unavailable" and "retinue[mcp]" in error.message


async def test_a_busy_server_dies_with_its_worker(tmp_path):
    code = f"""
import uvloop
from retinue_proto.catalog import McpServer
from retinue_worker.tools.mcp import McpClients
async def main():
    await (await McpClients(".").connect("shop", McpServer({COMMAND!r}))).call("freeze", {{}})
uvloop.run(main())
"""
    with subprocess.Popen([sys.executable, "-c", code], cwd=tmp_path, env=os.environ | {"TMPDIR": tmp_path}) as worker:
        try:
            await until(lambda: ledger(tmp_path))
        finally:
            worker.kill()
    await until(lambda: is_gone(int(ledger(tmp_path)[0])))
    assert not list(tmp_path.glob("retinue-mcp-*"))
