"""Finding sessions, spend and agents on a real system: from Python, the command line and HTTP."""

import json
from datetime import datetime

import httpx2
import msgspec
import pytest

import retinue
from support.waiting import until


async def test_a_session_is_found_by_its_words_and_its_start(client, name):
    await client.run("echo", f"Refund {name}@example.com " + "and more " * 5000, session=name)
    started = datetime.fromisoformat((await client.summary(name)).started)
    page = await client.sessions("completed", name="echo", text=f"{name.upper()}@example.com refund", since=started)
    assert [(each.session, each.blocked) for each in page.sessions] == [(name, False)]
    assert not (await client.sessions(text=name, until=started)).sessions
    with pytest.raises(retinue.RetinueError, match=r"invalid: .* Give a word"):
        await client.sessions(text="***")


async def test_a_session_whose_code_no_worker_has_is_blocked(client, system, deployed, name):
    async def blocked():
        return (await client.sessions("blocked", text=name)).sessions

    async with deployed("agents", "echo", version="gone"):
        await client.delegate("echo", name)
    [summary] = await until(blocked)
    assert (summary.status, summary.blocked) == ("live", True)
    assert [task.waits_for for task in (await client.why(summary.session)).tasks] == ["blocked"]
    listed = system.command("ls", "--status", "blocked", "--name", "echo", "--text", name, "--since", "1h").stdout
    assert f"{summary.session}  live, blocked" in listed
    await client.abort(summary.session)


@pytest.mark.slow
async def test_spend_and_agents_are_the_same_everywhere(client, system, server, name):
    server.script = lambda _: "Done"
    usage = (await client.run("clerk", "Go", labels={name: "acme"})).usage
    report, agents = await client.spend(name), await client.agents()
    assert (report.rows[0].key, report.rows[0].usage, report.rows[0].unpriced.models) == ("acme", usage, ("scripted",))
    [clerk], [refund] = (
        (a for a in agents.agents if a.name == "clerk"),
        (m for m in agents.missions if m.name == "refund"),
    )
    assert (clerk.runtime, clerk.input_schema["title"]) == ("model", "Retinue brief")
    assert (refund.description, refund.input_schema["required"]) == ("Refund {{amount}}", ["gate", "amount"])

    headers = {"Authorization": f"Bearer {(system.data / 'owner.token').read_text()}"}
    async with httpx2.AsyncClient(base_url=system.runtime.http_url, headers=headers, trust_env=False) as http:
        period = {"since": "2020-01-01T00:00:00+02:00", "until": "2999-01-01T00:00:00Z"}
        over_http = (await http.get("/api/spend.list", params={"by": name, **period})).json()
        assert over_http["rows"][0] == json.loads(msgspec.json.encode(report.rows[0]))
        listed = await http.get("/api/agents.list")
        assert listed.json() == json.loads(system.command("agents", "--json").stdout)
        assert "You are clerk" not in listed.text
        filters = {"labels": json.dumps({name: "acme"}), "name": "clerk", "text": "done", **period}
        assert len((await http.get("/api/sessions.list", params=filters)).json()["sessions"]) == 1

    line = system.command("spend", "--by", name, "--since", "2020-01-01").stdout.splitlines()[1]
    assert line.startswith("acme") and line.endswith("tokens of scripted")
    wrong = system.command("spend", "--since", "yesterday")
    assert (wrong.returncode, "2031-05-01" in wrong.stderr) == (2, True)
