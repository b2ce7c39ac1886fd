"""The local broker's configuration.

It has two accounts. With one, a client could name a JetStream subject as its reply subject, and a service would
publish there for it. So the services own JetStream, and a client with no credentials sees only public subjects.
"""

import json

from retinue_core.config.local import SERVICE_USER
from retinue_proto import limits
from retinue_proto.subjects import DISCOVERY, SERVER_REPORTS, Names

HOST = "127.0.0.1"


def broker_config(*, name: str, port: int, namespace: str, password: str, fsync: bool, store_bytes: int) -> bytes:
    """The store is under the broker's working directory, so no path has to survive the broker's parser."""
    names = Names(namespace)
    intake = [names.delegate("*"), names.mission("*")]
    calls = [names.api(">"), *DISCOVERY]
    window = f"{limits.REPLY_WINDOW:.0f}s"
    broadcasts = [names.graph("*"), names.result("*"), names.text("*"), names.inbox("*"), "_INBOX.>"]
    core = {
        "jetstream": "enabled",
        "users": [{"user": SERVICE_USER, "password": password}],
        "exports": [
            *({"service": subject} for subject in intake),
            # A large reply comes in several parts, and every service answers a discovery request.
            *({"service": subject, "response_type": "stream", "response_threshold": window} for subject in calls),
            *({"stream": subject} for subject in broadcasts),
        ],
        "imports": [{"service": {"account": "SYS", "subject": SERVER_REPORTS}}],
    }
    # It has no user. Its reports tell the services how full the store is, and `doctor` whether writes are synced.
    system = {"exports": [{"service": SERVER_REPORTS, "response_type": "stream", "accounts": ["CORE"]}]}
    permissions = {"publish": {"allow": [*intake, *calls]}, "subscribe": {"allow": broadcasts}}
    public = {
        "users": [{"user": "public", "password": "public", "permissions": permissions}],
        "imports": [
            *({"service": {"account": "CORE", "subject": subject}} for subject in [*intake, *DISCOVERY]),
            # `share` names the caller, so that the first release's client is sent only what it can read.
            {"service": {"account": "CORE", "subject": names.api(">")}, "share": True},
            *({"stream": {"account": "CORE", "subject": subject}} for subject in broadcasts),
        ],
    }
    config = {
        "server_name": name,
        "listen": f"{HOST}:{port}",
        "max_payload": limits.BROKER_PAYLOAD_BYTES,
        # By default a connection that died in silence keeps its share of API calls for 8 minutes. This makes it 10 s.
        "ping_interval": "2s",
        "ping_max": 3,
        # Left unset, the limit is a share of what is free at each start, which can be less than is already stored.
        "jetstream": {
            "store_dir": ".",
            "max_file_store": store_bytes,
            **({"sync_interval": "always"} if fsync else {}),
        },
        "accounts": {"CORE": core, "PUBLIC": public, "SYS": system},
        "system_account": "SYS",
        "no_auth_user": "public",
    }
    # Each top-level key on its own line, without the outer braces, which 2.9 does not read.
    return "".join(f"{key}: {json.dumps(value, indent=2)}\n" for key, value in config.items()).encode()
