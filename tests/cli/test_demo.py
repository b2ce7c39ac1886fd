import json
import runpy
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples" / "licence_audit"

DISTRIBUTIONS = {
    "choice": ("License-Expression: GPL-3.0-only OR MIT", "GPL-3.0-only OR MIT", "allowed"),
    "both": ("License-Expression: mit and agpl-3.0-only", "MIT AND AGPL-3.0-only", "denied"),
    "classified": ("Classifier: License :: OSI Approved :: BSD License", "LicenseRef-BSD", "allowed"),
    "lesser": (
        "Classifier: License :: OSI Approved :: GNU Lesser General Public License v3",
        "LicenseRef-LGPL",
        "review",
    ),
    "spelled": ("License: Apache License, Version 2.0", "Apache-2.0", "allowed"),
    "pasted": ("License: The MIT License\n        \n        Permission is granted", "MIT", "allowed"),
    "silent": ("Summary: none", None, "review"),
    "vague": ("License: see the file", None, "review"),
    "closed": ("License: Proprietary", "LicenseRef-Proprietary", "denied"),
}


@pytest.fixture
def venv(tmp_path):
    for name, (metadata, _, _) in DISTRIBUTIONS.items():
        folder = tmp_path / f"мой venv/lib/python3.9/site-packages/{name}-1.0.dist-info"
        folder.mkdir(parents=True)
        (folder / "METADATA").write_text(f"Metadata-Version: 2.4\nName: {name}\nVersion: 1.0\n{metadata}\n")
    return tmp_path / "мой venv"


@pytest.mark.parametrize(
    ("expression", "verdict"),
    [
        ("MIT OR GPL-2.0-only AND MPL-2.0", "allowed"),
        ("(MIT OR GPL-2.0-only) AND MPL-2.0", "review"),
        ("GPL-2.0-only AND (MIT OR ISC)", "denied"),
        ("GPL-2.0-only WITH Classpath-exception-2.0", "review"),
        ("Apache-2.0 WITH LLVM-exception AND MIT", "allowed"),
    ],
)
def test_the_policy_judges_whole_expressions(expression, verdict):
    policy = runpy.run_path(EXAMPLE / "licence_policy.py")["Policy"]((EXAMPLE / "policy.toml").read_text())
    assert policy.judge(expression) == verdict


@pytest.mark.slow
def test_the_demo_audits_another_environment_and_ignores_a_named_system(run, venv, tmp_path, system):
    elsewhere = {"RETINUE_NATS_URL": system.runtime.nats_url, "RETINUE_TOKEN": system.token("support")}
    elsewhere |= {
        "RETINUE_NATS_USER": "service",
        "RETINUE_NATS_PASSWORD": (system.data / "service.password").read_text(),
    }
    done = run("demo", "--path", venv, "--report", "out.md", "--json", env=elsewhere)
    assert done.returncode == 0, done.stderr
    assert "Approving automatically, as there is no terminal" in done.stderr
    findings = json.loads(done.stdout)["result"]["findings"]
    assert {each["name"]: (each["licence"], each["verdict"]) for each in findings} == {
        name: row[1:] for name, row in DISTRIBUTIONS.items()
    }
    assert "| denied | both | 1.0 | MIT AND AGPL-3.0-only | License-Expression |" in (tmp_path / "out.md").read_text()
    assert not (tmp_path / ".retinue").exists()


@pytest.mark.slow
def test_a_model_adds_a_summary_to_the_demo(run, venv, tmp_path, server):
    server.script = ["Replace *closed*."]
    options = "--model", "openai:scripted", "--model-url", f"{server.url}/v1", "--path", venv, "--report", "out.md"
    done = run("demo", *options, env={"OPENAI_API_KEY": server.api_key})
    assert done.returncode == 0, done.stderr
    assert "overview › agent" in done.stderr and "Replace *closed*." in done.stdout
    assert "LicenseRef-Proprietary" in server.requests[0].user_text
    assert r"Replace \*closed\*." in (tmp_path / "out.md").read_text()
    assert run("demo", "--model", "openai-compatible:local").returncode == 2


@pytest.mark.slow
def test_the_demo_says_when_a_folder_holds_no_distribution(run, tmp_path):
    done = run("demo", "--yes", "--path", tmp_path)
    assert done.returncode == 1
    assert "No distribution is installed" in done.stderr


@pytest.mark.slow
def test_the_demo_and_init_run_from_the_wheel(run, tmp_path):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True)
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(tmp_path / "site")
    done = run("demo", "--yes", "--report", "out.md", env={"PYTHONPATH": str(tmp_path / "site")})
    assert done.returncode == 0, done.stderr
    assert f"The project is in {tmp_path}/site/retinue_examples/licence_audit" in done.stderr
    assert f"The report is in {tmp_path}/out.md" in done.stdout
    assert "| allowed | nats-py |" in (tmp_path / "out.md").read_text()
    assert run("init", "new", env={"PYTHONPATH": str(tmp_path / "site")}).returncode == 0
