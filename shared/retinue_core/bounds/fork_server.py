"""The far side of `processes`: fork for each job, and pass on what the child wrote, or nothing if it was stopped."""

import contextlib
import gc
import os
import pickle
import resource
import signal
import traceback
from multiprocessing.connection import Connection
from typing import BinaryIO, NoReturn

from retinue_core.bounds.processes import Limited
from retinue_proto.base import RetinueError

NICENESS = 5  # The services go first.


def serve(connection: Connection) -> NoReturn:
    warmed = set()
    while True:
        limited: Limited = pickle.loads(connection.recv_bytes())
        if limited.warm_up not in warmed:
            limited.warm_up()
            warmed.add(limited.warm_up)
        connection.send_bytes(_in_child(limited, connection.recv_bytes()))


def _in_child(limited: Limited, job: bytes) -> bytes:
    reading, writing = os.pipe()
    with os.fdopen(reading, "rb") as reader:
        with os.fdopen(writing, "wb") as writer:
            if not (child := os.fork()):
                _work(limited, job, writer)
        reply = reader.read()
    return b"" if os.waitpid(child, 0)[1] else reply


def _work(limited: Limited, job: bytes, writer: BinaryIO) -> NoReturn:
    try:
        gc.disable()
        os.nice(NICENESS)
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # Rust prints a line when it is refused memory.
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with contextlib.suppress(ValueError, OSError):  # A lower limit is in force, or the system has none.
            resource.setrlimit(resource.RLIMIT_DATA, (limited.memory, limited.memory))
        signal.setitimer(signal.ITIMER_PROF, limited.seconds)  # Its signal ends the process.
        writer.write(_outcome(job))
        writer.flush()
        os._exit(0)
    finally:
        os._exit(1)


def _outcome(job: bytes) -> bytes:
    try:
        function, args, kwargs = pickle.loads(job)
        return pickle.dumps(function(*args, **kwargs))
    except RetinueError as error:
        return pickle.dumps(RetinueError(error.code, error.message))
    except MemoryError:
        raise
    except Exception:
        return pickle.dumps(RuntimeError(traceback.format_exc()))


if __name__ == "__main__":
    with contextlib.suppress(EOFError, ConnectionError):
        serve(Connection(0))
