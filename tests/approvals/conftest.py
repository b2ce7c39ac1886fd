import asyncio
import base64
import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from msgspec.structs import replace

from retinue_core.auth.tokens import issue_token
from retinue_core.catalog.catalogs import Catalogs
from support.receiver import Receiver
from support.system import BreakableSystem
from support.waiting import open_requests

PROJECT = Path(__file__).parent / "project"
SPEED = 600  # No definition may have a deadline under a minute, so the deployed catalog is sped up.


@pytest.fixture(scope="session")
def hook():
    with Receiver() as receiver:
        yield receiver


@pytest.fixture(scope="session")
def slack():
    with Receiver() as receiver:
        yield receiver


@pytest.fixture(scope="session")
def system(tmp_path_factory, hook, slack):
    """Each test leaves it whole, whatever it kills."""
    project = shutil.copytree(PROJECT, tmp_path_factory.mktemp("approvals") / "project")
    settings = project / "retinue.yaml"
    settings.write_text(settings.read_text().replace("http://receiver.invalid", hook.url))
    env = {
        "HOOK_SECRET": f"whsec_{base64.b64encode(b'a signing key for the tests alone').decode()}",
        "SLACK_URL": f"{slack.url}/services/T0/B0/path-that-is-a-secret",
        "RETINUE_CONSOLE_URL": "https://console.example/",
        "RETINUE_LOG_LEVEL": "debug",
        "NO_PROXY": "127.0.0.1",
    }
    with BreakableSystem(project, env=env) as running:
        with ThreadPoolExecutor(1) as thread:
            thread.submit(asyncio.run, _speed_up(running)).result()
        yield running


async def _speed_up(system):
    def faster(terms):
        ladder = terms.escalation and tuple(replace(step, at=step.at / SPEED) for step in terms.escalation)
        return replace(terms, deadline=terms.deadline and terms.deadline / SPEED, escalation=ladder)

    def faster_agent(agent):
        ask_user = replace(agent.ask_user, timeout=agent.ask_user.timeout / SPEED)
        return replace(agent, approvals=faster(agent.approvals), ask_user=ask_user)

    async with system.stores() as stores:
        catalogs = Catalogs(stores)
        _, catalog = await catalogs.current()
        await catalogs.publish(
            replace(
                catalog,
                agents={name: faster_agent(agent) for name, agent in catalog.agents.items()},
                tools={name: replace(tool, approval=faster(tool.approval)) for name, tool in catalog.tools.items()},
                rules=tuple(replace(rule, terms=faster(rule.terms)) for rule in catalog.rules),
            )
        )


@pytest.fixture
def call(client):
    """Start a session that makes one call."""

    async def start(session, tool="refund", agent="clerk", **args):
        await client.delegate(agent, {"task": json.dumps([tool, {"amount": 5} | args])}, session=session)

    return start


@pytest.fixture
def ask(client, call):
    """Start a session that makes one call, and give its request once it is open."""

    async def start(session, *names, **args):
        await call(session, *names, **args)
        return (await open_requests(client, session))[0]

    return start


@pytest.fixture
def token_of(system):
    async def issue(person):
        async with system.stores() as stores:
            return await issue_token(stores, person)

    return issue
