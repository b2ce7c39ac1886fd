"""Agent files against a real model. Opt in with the URL of an OpenAI-compatible server: see docs/testing.md."""

import json
import os
import shutil
from pathlib import Path

import pytest

from retinue.testing import System

URL = os.environ.get("TEST_MODEL_URL")


@pytest.mark.skipif(not URL, reason="set TEST_MODEL_URL to run against a real model")
@pytest.mark.timeout(900)
def test_a_real_model_delegates_and_calls_a_tool(tmp_path):
    project = shutil.copytree(Path(__file__).parent / "project", tmp_path / "project")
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
