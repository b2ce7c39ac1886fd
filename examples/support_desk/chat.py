"""Chat with the support desk as customer-1, on a system that lasts as long as the chat.

With no key for the model in retinue.yaml, the scripted model server stands in for it.
"""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from ruamel.yaml import YAML
from script import reply

from retinue.testing import ScriptedModelServer

SUGGESTIONS = """Try these, in turn:
  Where is my order A-1003?
  And A-2001?                 (It is another customer's.)
  I want to return A-1001.    (Send the carrier's signal from another terminal, then approve the refund.)
"""

with ExitStack() as stack:
    scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="support-desk-")))
    project = Path(__file__).parent
    settings = YAML().load(project / "retinue.yaml")
    model = settings["models"]["default"]
    key = model.get("api_key_env") or f"{model['provider'].upper()}_API_KEY"
    if "base_url" not in model and not os.environ.get(key):
        print(f"{key} is not set, so the scripted model server replies, by the rules in script.py.", file=sys.stderr)
        settings["models"]["default"] = stack.enter_context(ScriptedModelServer(reply)).model_config()
        project = shutil.copytree(project, scratch / "project")
        YAML().dump(settings, project / "retinue.yaml")
    print(SUGGESTIONS, file=sys.stderr)

    chat = ["chat", "triage", "--thread", "customer-1", "--context", '{"customer": "customer-1"}']
    command = [sys.executable, "-m", "retinue_cli", *chat, "--project", project, "--data", scratch / "data"]
    # A system that the shell names is not this example's to deploy to.
    env = {name: value for name, value in os.environ.items() if not name.startswith(("RETINUE_NATS", "RETINUE_TOKEN"))}
    signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl-C is for the chat.
    sys.exit(subprocess.call(command, env={"REFUNDS_DB": str(scratch / "refunds.db"), **env}))
