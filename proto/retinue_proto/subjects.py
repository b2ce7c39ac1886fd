"""The names of a namespace's subjects, streams and buckets, and the rules for names that go into them."""

import functools
import hashlib
import re
import zlib
from collections.abc import Mapping
from dataclasses import dataclass

from retinue_proto import limits
from retinue_proto.base import RetinueError

DEFAULT_NAMESPACE = "retinue"
NAMESPACE_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9_-]{0,63}\Z"
SERVICE_INBOX_PREFIX = "_SVC"
SERVER_REPORTS = "$SYS.REQ.SERVER.PING.JSZ"  # Each server's JetStream settings and usage.
# How a client of NATS services finds them: all of them, or by name and id.
DISCOVERY = tuple(f"$SRV.{verb}{rest}" for verb in ("PING", "INFO", "STATS") for rest in ("", ".>"))
SESSION_HEADER = "Retinue-Session"
CONTEXT_HEADER = "Retinue-Context"
LABELS_HEADER = "Retinue-Labels"
PRIORITY_HEADER = "Retinue-Priority"
THREAD_HEADER = "Retinue-Thread"
WHEN_BUSY_HEADER = "Retinue-When-Busy"
FORMAT_HEADER = "Retinue-Format"  # On a call: the latest format whose replies its sender can read.
CALL_HEADER = "Retinue-Call"  # On a call: the same in each of its repeats.
TOKEN_HEADER = "Retinue-Token"  # On a call that starts or controls work: the token of the person who made it.
SEAL_HEADER = "Retinue-Seal"  # On a call: a Fernet key with which to encrypt its reply.
IDEMPOTENCY_HEADER = "Idempotency-Key"  # On a request to the HTTP API.
PART_HEADER = "Retinue-Part"  # On each part of a large message: its number and the total, as in 2/3.
WATCH_INBOX = re.compile(r"_INBOX(\.[\w-]+)+", re.ASCII)
ASSIGNED_SESSION = re.compile(r"s[0-9]+")
TOKEN_RULE = f"1 to {limits.NAME_BYTES} bytes with no space, control character, '.', '*' or '>'"

# Built-in kinds need none of the user's code, so every worker takes this route.
BUILT_IN_ROUTE = "built-in"


def is_token(name: str) -> bool:
    """Whether `name` can stand as one subject token."""
    return name.isprintable() and 0 < len(name.encode()) <= limits.NAME_BYTES and not any(c in name for c in " .*>")


def check_session(session: str) -> None:
    if not is_token(session):
        raise RetinueError("invalid", f"A session id must be {TOKEN_RULE}; got {session[:80]!r}.")


def check_chosen_session(session: str) -> None:
    check_session(session)
    if ASSIGNED_SESSION.fullmatch(session):
        raise RetinueError(
            "invalid", f"Ids like {session!r} are kept for requests that name no session. Choose another."
        )


def check_thread(thread: str) -> None:
    if not is_token(thread):
        raise RetinueError("invalid", f"A thread's name must be {TOKEN_RULE}; got {thread[:80]!r}.")


def check_signal_name(name: object) -> None:
    is_text = isinstance(name, str) and name.strip() and name.isprintable()
    if not (is_text and len(str(name).encode()) <= limits.NAME_BYTES):
        rule = f"1 to {limits.NAME_BYTES} bytes of text on one line"
        raise RetinueError("invalid", f"A signal's name must be {rule}; got {repr(name)[:80]}.")


def header(headers: Mapping[str, str] | None, wanted: str) -> str | None:
    """Some clients change the case of a header's name."""
    return next((value for name, value in (headers or {}).items() if name.lower() == wanted.lower()), None)


def was_pruned(session: str) -> str:
    """`session.get` calls a pruned session `unknown_session`, so these words are how a client tells it apart."""
    return f"Session {session} has been pruned, and its result is gone. Its id stays used, so choose a new one."


def unknown_session(session: str, is_pruned: bool) -> RetinueError:
    return RetinueError(
        "unknown_session", was_pruned(session) if is_pruned else f"There is no session {session[:80]!r}."
    )


@functools.lru_cache(maxsize=4096)
def code_route(kind: str, name: str, version: str | None) -> str:
    """The WORK route of one version of a user's agent or tool. Hashed, since a name may be in any script."""
    return hashlib.sha256(f"{kind}\0{name}\0{version or ''}".encode()).hexdigest()[:20]


def partition_of(session: str, partitions: int) -> int:
    return zlib.crc32(session.encode()) % partitions


def partition_key(partition: int) -> str:
    """The key of a partition's lease, and of its snapshot."""
    return f"partition.{partition}"


def assigned_session(intake_sequence: int) -> str:
    return f"s{intake_sequence}"


def published_session(intake_sequence: int, headers: Mapping[str, str] | None) -> str:
    """The id that a published request asks for. One with a bad id is refused under the id that it would be given."""
    chosen = header(headers, SESSION_HEADER)
    is_sound = chosen is not None and is_token(chosen) and not ASSIGNED_SESSION.fullmatch(chosen)
    return chosen if chosen and is_sound else assigned_session(intake_sequence)


def request_id(session: str, task: int) -> str:
    return f"{session}-{task}"


@dataclass(frozen=True)
class Names:
    """Subjects under `<namespace>.internal` are for services alone."""

    namespace: str = DEFAULT_NAMESPACE

    def delegate(self, agent: str) -> str:
        return f"{self.namespace}.delegate.{agent}"

    def mission(self, name: str) -> str:
        return f"{self.namespace}.mission.{name}"

    def graph(self, session: str) -> str:
        return f"{self.namespace}.graph.{session}"

    def result(self, session: str) -> str:
        return f"{self.namespace}.result.{session}"

    def text(self, session: str) -> str:
        return f"{self.namespace}.text.{session}"

    def inbox(self, kind: str) -> str:
        return f"{self.namespace}.inbox.{kind}"

    def api(self, verb: str) -> str:
        return f"{self.namespace}.api.{verb}"

    def watch_ack(self, server: str, watch: int | str, seq: int | str) -> str:
        return f"{self.namespace}.api.graph.ack.{server}.{watch}.{seq}"

    def internal_api(self, verb: str) -> str:
        return f"{self.namespace}.internal.api.{verb}"

    def commands(self, partition: int | str) -> str:
        return f"{self.namespace}.internal.commands.{partition}"

    def commits(self, partition: int | str) -> str:
        return f"{self.namespace}.internal.commits.{partition}"

    def work(self, route: str) -> str:
        return f"{self.namespace}.internal.work.{route}"

    def offers(self, worker: str) -> str:
        return f"{self.namespace}.internal.offers.{worker}"

    def presence(self, name: str) -> str:
        """Hashed, since an instance's name may be any text."""
        return f"{self.namespace}.internal.presence.{hashlib.sha256(name.encode()).hexdigest()[:20]}"

    def set_aside(self, source: str) -> str:
        return f"{self.namespace}.internal.aside.{source}"

    def logs(self, session: str, channel: str) -> str:
        return f"{self.namespace}.internal.logs.{session}.{channel}"

    def checkpoint(self, key: str) -> str:
        return f"{self.namespace}.internal.checkpoint.{key}"

    def cancel(self, worker: str) -> str:
        return f"{self.namespace}.internal.cancel.{worker}"

    @property
    def heartbeat(self) -> str:
        return f"{self.namespace}.internal.heartbeat"

    @property
    def refusals(self) -> str:
        return f"{self.namespace}.internal.refusals"

    @property
    def health(self) -> str:
        return f"{self.namespace}.internal.health"

    @property
    def schedulers(self) -> str:
        return f"{self.namespace}.internal.schedulers"

    @property
    def watch_moved(self) -> str:
        return f"{self.namespace}.internal.watch-moved"

    @property
    def recall(self) -> str:
        return f"{self.namespace}.internal.recall"

    @property
    def closed_intake(self) -> str:
        """What INTAKE listens on while it takes no requests. Nothing is published there."""
        return f"{self.namespace}.internal.closed"

    def may_reply_to(self, subject: str) -> bool:
        """On a broker with one account, a caller could name a subject that only services should write to."""
        return bool(subject) and not subject.startswith(("$", f"{self.namespace}.")) and ".internal." not in subject

    def store(self, name: str) -> str:
        """A stream's or bucket's name on the broker."""
        if name == BLOB_STREAM:
            return f"OBJ_{self.store(BLOBS)}"
        return name if self.namespace == DEFAULT_NAMESPACE else f"{self.namespace}_{name}"


# Streams
INTAKE = "INTAKE"
COMMANDS = "COMMANDS"
COMMITS = "COMMITS"
WORK = "WORK"
ASIDE = "ASIDE"
LOGS = "LOGS"

# Key-value buckets, and the Object Store
CATALOG = "catalog"
SOURCES = "sources"
TOKENS = "tokens"
LEASES = "leases"
CHECKPOINTS = "checkpoints"
NOTICES = "notices"
RETRIES = "retries"
BLOBS = "blobs"
BLOB_STREAM = f"OBJ_{BLOBS}"  # The stream behind that store.
