"""Agent files against a real model. Opt in with the URL of an OpenAI-compatible server: see docs/contributing.md."""

import json
import os
import shutil
from pathlib import Path

import pytest

from retinue.testing import System

URL = os.environ.get("TEST_MODEL_URL")

pytestmark = [
    pytest.mark.skipif(not URL, reason="set TEST_MODEL_URL to run against a real model"),
    pytest.mark.timeout(1800),
]


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    """The model has no `context_window`, so the server's refusal has to tell it."""
    project = shutil.copytree(Path(__file__).parent / "project", tmp_path_factory.mktemp("local") / "project")
    model = {
        "provider": "openai-compatible",
        "model": os.environ.get("TEST_MODEL_NAME", "local"),
        "base_url": URL,
        "tool_calls": "schema",
        "temperature": 0,
        "max_tokens": 200,
    }
    (project / "retinue.yaml").write_text(json.dumps({"models": {"default": model}}))
    with System(project) as system, system.blocking_client() as client:
        yield client


def entries_of(client, session, task):
    entries = [entry.value for entry in client.transcript(session, task).entries]
    print(f"Task {task}:", *(json.dumps(entry)[:400] for entry in entries), sep="\n  ")
    return entries


def assert_compacted(entries):
    """It holds for a server with a context of 4,096 tokens."""
    assert any(entry["type"] == "result" and len(entry["content"]) > 20_000 for entry in entries)
    assert {"overflow", "cut"} <= {entry["type"] for entry in entries}


def test_an_agent_reads_more_than_its_window(client):
    result = client.run("archivist", "Who is the captain of the ship Petrel?")
    print(result)
    assert_compacted(entries_of(client, result.session, 1))
    assert "Ingrid" in result.result


def test_a_qa_mission_reads_more_than_its_window(client):
    result = client.result(client.start_mission("captain", {}))
    print(result)
    assert_compacted(entries_of(client, result.session, 2))
    assert result.status == "completed"


def test_a_real_model_delegates_and_calls_a_tool(client):
    result = client.run("lead", "What is the weather in Paris?")
    tasks = client.describe(result.session, [1, 2, 3])
    print(result, *tasks, sep="\n")
    assert [(task.name, task.status) for task in tasks] == [
        ("lead", "completed"),
        ("forecaster", "completed"),
        ("get_weather", "completed"),
    ]
    assert "23" in result.result
    assert result.usage.output_tokens > 0


def test_a_real_model_streams_and_remembers_an_earlier_turn(client):
    client.run("talker", "My name is Ingrid. Say hello.", thread="hello")
    events = list(client.stream(client.delegate("talker", "What is my name?", thread="hello")))
    pieces, result = [event.text for event in events if event.type == "text"], events[-1].result
    print(pieces, result)
    assert len(pieces) > 1 and "".join(pieces) == result.result and "Ingrid" in result.result
