import base64
import json
from pathlib import Path

import pytest

from docs.manual import BLOCKS, the_block
from docs.terminal import Terminal
from retinue import Client
from support.receiver import Receiver


@pytest.fixture(scope="session")
def receiver():
    with Receiver() as running:
        running.secret = f"whsec_{base64.b64encode(b'for the manual' * 2).decode()}"
        yield running


@pytest.fixture(scope="session")
def desk(tmp_path_factory, receiver, shared_server):
    """A terminal in which the README's project is up, with the manual's other agents added to it."""
    fragments = [block.code for block in BLOCKS if block.code.startswith("@app.")]
    app = the_block("README.md", "your-own-project", "python").code
    notify = the_block("docs/people.md", "notices", "yaml").code
    models = json.dumps({"default": shared_server.model_config(api_key_env="MODEL_KEY")})
    secrets = {"HOOK_SECRET": receiver.secret, "MODEL_KEY": shared_server.api_key}
    with Terminal(tmp_path_factory.mktemp("manual"), **secrets) as terminal:
        terminal.add("desk/app.py", "\n".join([app, Path(__file__).with_name("stand_ins.py").read_text(), *fragments]))
        terminal.add("desk/retinue.yaml", notify.replace("https://example.com", receiver.url) + f"models: {models}\n")
        terminal.run(the_block("README.md", "your-own-project", "sh").code.splitlines()[0])
        yield terminal


@pytest.fixture
async def client(desk):
    async with Client(data=desk.data) as connected:
        yield connected
