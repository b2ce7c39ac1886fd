import json
import shlex
import subprocess
import sys

import jsonschema_rs
import pytest
from ruamel.yaml import YAML

from retinue_cli.arguments import cli


def test_a_new_project_lints_clean_and_has_the_agent_of_its_first_command(run, tmp_path):
    created = json.loads(run("init", "my desk", "--json").stdout)
    project = tmp_path / "my desk"
    assert created["directory"] == str(project)
    assert sorted(created["files"]) == sorted(str(p.relative_to(project)) for p in project.rglob("*") if p.is_file())
    assert shlex.split(created["next"][0]) == ["cd", "my desk"]

    linted = json.loads(run("lint", project, "--json").stdout)
    assert linted["warnings"] == []
    assert set(linted["agents"]) == {"greeter", "announcer", "writer"}
    assert shlex.split(created["next"][1])[:3] == ["retinue", "delegate", "greeter"]


@pytest.mark.slow
def test_a_new_projects_tests_pass(tmp_path):
    cli(["init", str(tmp_path)], standalone_mode=False)
    tested = subprocess.run([sys.executable, "-m", "pytest", "-q"], cwd=tmp_path, capture_output=True, text=True)
    assert "2 passed" in tested.stdout and not (tmp_path / "announcements.txt").exists()


def test_init_overwrites_nothing_and_leaves_no_half_of_a_project(run, tmp_path):
    (tmp_path / "retinue.yaml").write_text("mine")
    refused = run("init", ".", "--json")
    assert (refused.returncode, json.loads(refused.stdout)["error"]["code"]) == (1, "conflict")
    assert "retinue.yaml" in refused.stderr
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"retinue.yaml": "mine"}


def test_each_yaml_file_points_to_a_copy_of_the_schema_that_the_command_prints(tmp_path, capsys):
    cli(["init", str(tmp_path)], standalone_mode=False)
    capsys.readouterr()
    for name, file in (
        ("project", "retinue.yaml"),
        ("agent", "agents/writer.yaml"),
        ("mission", "missions/welcome.yaml"),
    ):
        path = tmp_path / file
        copy = path.parent / path.read_text().splitlines()[0].removeprefix("# yaml-language-server: $schema=")
        cli(["schema", name], standalone_mode=False)
        schema = json.loads(capsys.readouterr().out)
        assert schema == json.loads(copy.read_text())
        jsonschema_rs.validate(schema, YAML(typ="safe").load(path))
