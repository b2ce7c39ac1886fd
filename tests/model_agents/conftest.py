import json
import shutil
import sys
from pathlib import Path

import pytest

from support.system import BreakableSystem

HERE = Path(__file__).parent
SHOP = {
    "command": [sys.executable, str(HERE.parent / "models" / "mcp_server.py")],
    "tools": {"add": {"effect": "read", "approval": True}, "repeat": {"effect": "read"}, "crash": {}},
}


def start(folder, server):
    """On a copy of the project that names the server itself, so that a test may edit it and deploy it again."""
    project = shutil.copytree(HERE / "project", folder / "project")
    settings = project / "retinue.yaml"
    served = f'api_key_env: SCRIPTED_MODEL_KEY, base_url: "{server.url}'
    text = settings.read_text().replace('base_url: "http://127.0.0.1:9', served)
    settings.write_text(f"{text}mcp_servers: {json.dumps({'shop': SHOP})}\n")
    (project / "agents" / "clerk.json").write_text(json.dumps({"prompt": "Help.", "tools": list(SHOP["tools"])}))
    return BreakableSystem(project, model_server=server)


@pytest.fixture(scope="session")
def system(tmp_path_factory, shared_server):
    """Shared by the tests that leave it whole."""
    with start(tmp_path_factory.mktemp("shared"), shared_server) as running:
        yield running


@pytest.fixture
def own_system(tmp_path, server):
    with start(tmp_path, server) as running:
        yield running
