"""A scripted model server that answers at once, for every runtime alike. It speaks Chat Completions and no more.

A request's task says how many turns to take. Each turn but the last calls `look_up`. Or it asks for a slow stream,
each piece of which is the time at which it was sent. The server searches a body instead of parsing it, because its CPU
comes out of the cores that the runtime is measured on.
"""

import asyncio
import contextlib
import json
import re
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from urllib.parse import urlsplit

ANSWER = "Done."
_WHICH_TURN = b"Which turn?"
_LENGTH = re.compile(rb"content-length: *(\d+)", re.IGNORECASE)
_TURNS = re.compile(rb"Take (\d+) turns")
_PIECES = re.compile(rb"Stream (\d+) pieces")
PIECE_SECONDS = 0.2


def task_of(turns: int) -> str:
    return f"Take {turns} turns."


def streaming_task_of(pieces: int) -> str:
    return f"Stream {pieces} pieces."


@contextlib.contextmanager
def model_server() -> Iterator[str]:
    """Runs it in a process of its own, and gives its base URL."""
    with socket.create_server(("127.0.0.1", 0), backlog=4096) as listener:
        command = [sys.executable, __file__, str(listener.fileno())]
        with subprocess.Popen(command, pass_fds=[listener.fileno()], stdin=subprocess.PIPE, stdout=subprocess.DEVNULL):
            yield f"http://127.0.0.1:{listener.getsockname()[1]}/v1"


async def latest_turn(url: str) -> int:
    """Which turn of its conversation the latest request was."""
    reader, writer = await asyncio.open_connection("127.0.0.1", urlsplit(url).port)
    with contextlib.closing(writer):
        writer.write(_WHICH_TURN)
        return int(await reader.readline())


def completion(body: bytes, turn: int) -> tuple[bytes, bytes]:
    """Its content type, and the reply. A stream has the chunks that OpenAI would send for so short a one."""
    message: dict[str, object] = {"role": "assistant", "content": ANSWER}
    if calls := turn < int(_TURNS.search(body)[1]):
        function = {"name": "look_up", "arguments": f'{{"key": "k{turn}"}}'}
        message |= {"content": None, "tool_calls": [{"id": f"call_{turn}", "type": "function", "function": function}]}
    choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if calls else "stop"}
    usage = {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110}
    about = {"id": f"reply-{turn}", "object": "chat.completion", "created": 1, "model": "scripted"}
    if b'"stream":true' not in body and b'"stream": true' not in body:
        return b"application/json", json.dumps({**about, "choices": [choice], "usage": usage}).encode()
    deltas: list[dict[str, object]] = [{"content": ANSWER[:-1]}, {"content": ANSWER[-1]}]
    if calls:
        named = {"index": 0, **message["tool_calls"][0], "function": function | {"arguments": ""}}
        deltas = [
            {"tool_calls": [call]} for call in (named, {"index": 0, "function": {"arguments": function["arguments"]}})
        ]
    choices = [{"index": 0, "delta": delta, "finish_reason": None} for delta in ({"role": "assistant"}, *deltas)]
    choices.append({"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]})
    chunks = [*({"choices": [each]} for each in choices), {"choices": [], "usage": usage}]
    events = [*(json.dumps(about | {"object": "chat.completion.chunk"} | chunk) for chunk in chunks), "[DONE]"]
    return b"text/event-stream", "".join(f"data: {event}\n\n" for event in events).encode()


class Connection(asyncio.Protocol):
    turn = 0  # Of the latest request on any connection.

    def connection_made(self, transport: asyncio.Transport) -> None:
        self._transport, self._received = transport, b""

    def data_received(self, data: bytes) -> None:
        self._received += data
        head, blank_line, body = self._received.partition(b"\r\n\r\n")
        if head == _WHICH_TURN:
            self._transport.write(b"%d\n" % Connection.turn)
        elif blank_line and len(body) >= int(_LENGTH.search(head)[1]):
            Connection.turn = body.count(b'"tool_call_id"') + 1
            self._received = b""
            if pieces := _PIECES.search(body):
                self._transport.write(
                    b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nConnection: close\r\n\r\n"
                )
                self._stream(int(pieces[1]))
                return
            kind, reply = completion(body, Connection.turn)
            self._transport.write(
                b"HTTP/1.1 200 OK\r\nContent-Type: %b\r\nContent-Length: %d\r\n\r\n%b" % (kind, len(reply), reply)
            )

    def _stream(self, pieces: int) -> None:
        choice = (
            {"delta": {"content": f"{time.monotonic():.6f} "}} if pieces else {"delta": {}, "finish_reason": "stop"}
        )
        self._transport.write(f"data: {json.dumps({'choices': [choice]})}\n\n".encode())
        if pieces:
            asyncio.get_running_loop().call_later(PIECE_SECONDS, self._stream, pieces - 1)
        else:
            self._transport.write(b"data: [DONE]\n\n")
            self._transport.close()


async def serve(listener: socket.socket) -> None:
    """Until its input closes, so that it ends with its parent however that ends."""
    async with await asyncio.get_running_loop().create_server(Connection, sock=listener, backlog=4096):
        await asyncio.to_thread(sys.stdin.read)


if __name__ == "__main__":
    asyncio.run(serve(socket.socket(fileno=int(sys.argv[1]))))
