"""The worker's side of its sentinel."""

import contextlib
import json
import math
import os
import subprocess
import sys

import msgspec
from msgspec.structs import replace

from retinue_core.config.settings import Settings
from retinue_proto import codec, limits
from retinue_proto.work import Heartbeat
from retinue_worker.host import sentinel
from retinue_worker.host.roles import Role, for_child


class SentinelLink:
    def __init__(self, settings: Settings, identity: Heartbeat, role: Role) -> None:
        gone = replace(identity, routes=(), state="gone")
        orders = sentinel.Orders(
            pid=os.getpid(),
            settings=msgspec.json.encode(for_child(settings)).decode(),
            stalled=codec.pack(replace(identity, state="stalled")).hex(),
            gone=codec.pack(gone).hex(),
            crashed=codec.pack(replace(gone, is_quarantine=role.is_quarantine)).hex(),
            parent=os.getppid(),
            relief=role.relief_command(),
            relieve_after=limits.LOOP_HOG,
            # A task that is alone has no neighbours to move.
            vouch_for=limits.HOPELESS_STALL if role.kind == "alone" else limits.STALLED_INTERPRETER,
            # What a shared quarantine runs may run again, and nobody waits for its late results.
            kill_after=limits.STALLED_INTERPRETER if role.kind == "shared" else limits.HOPELESS_STALL,
        )
        if debugger := sys.modules.get("pydevd"):  # That of VS Code and PyCharm, whose breakpoints stop every thread.
            orders |= {"relieve_after": math.inf, "vouch_for": math.inf, "kill_after": math.inf}
        # In a session of its own, so that it outlives a kill of the worker's process group.
        command = sys.executable, "-P", "-m", sentinel.__name__
        with getattr(debugger, "skip_subprocess_arg_patch", contextlib.nullcontext)():  # Or it would stop this too.
            self._process = subprocess.Popen(command, stdin=subprocess.PIPE, bufsize=0, start_new_session=True)
        assert self._process.stdin
        self._pipe = self._process.stdin
        self._write(f"{json.dumps(orders)}\n".encode())
        os.set_blocking(self._pipe.fileno(), False)

    def pulse(self, wants_relief: bool) -> None:
        self._write(sentinel.WANTS_RELIEF if wants_relief else sentinel.WELL)

    def dismiss(self) -> None:
        """Tell the sentinel to end without announcing this process's end."""
        self._write(sentinel.LEAVING)

    def _write(self, content: bytes) -> None:
        with contextlib.suppress(BrokenPipeError):  # With no sentinel, leases still lapse.
            self._pipe.write(content)
