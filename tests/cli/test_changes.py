"""Which changes to files are changes to the project."""

import subprocess
import sys

import msgspec
import pytest

from retinue_cli.supervisor import changes
from retinue_core.project.file_uses import FileUse, stamp_of


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.setattr(changes, "report_file_uses", lambda *_: None)  # An audit hook cannot be removed.
    save(tmp_path, "app.py", "helper.py", "data.json", "prompts/a.md", "agents/a.yaml", "tests/test_it.py")
    files = changes.ProjectFiles(tmp_path)
    for name in ("app.py", "helper.py", "data.json", "prompts/a.md"):
        note(files, "read", name)
    note(files, "listed", "prompts")
    return files


def save(root, *names):
    for name in names:
        (root / name).parent.mkdir(exist_ok=True)
        with (root / name).open("a") as file:
            file.write("x")


def note(files, use, name):
    files.note(FileUse(use, str(files.root / name), stamp_of(files.root / name)))


def changed(files):
    return sorted(str(path.relative_to(files.root)) for path in files.take_changes())


@pytest.mark.parametrize(
    "name", ["retinue.yaml", "app.py", "helper.py", "data.json", "prompts/b.md", "agents/b.MD", "missions/m.yml"]
)
def test_a_saved_or_deleted_file_of_the_project_counts_once(files, name):
    save(files.root, name)
    assert (changed(files), changed(files)) == ([name], [])
    note(files, "read", name)
    (files.root / name).unlink()
    assert changed(files) == [name]


def test_other_files_do_not_count(files):
    save(files.root, "agents/.a.yaml.swp", "agents/a.yaml~", "agents/.#a.yaml", "agents/4913", "prompts/a.md.tmp")
    save(files.root, "report.md", "out.json", "made.py", "tests/test_it.py", ".retinue/runtime.json", "__pycache__/a")
    assert changed(files) == []


def test_what_the_code_writes_counts_only_if_it_is_a_definition(files):
    for name in ("data.json", "prompts/b.md", "agents/a.yaml"):
        note(files, "written", name)
        save(files.root, name)
    assert changed(files) == ["agents/a.yaml"]


def test_a_new_module_counts_while_the_project_does_not_load(files):
    save(files.root, "app.py")
    assert changed(files) == ["app.py"]
    save(files.root, "missing.py", "package/__init__.py", "out.log")
    assert changed(files) == ["missing.py", "package/__init__.py"]


def test_workers_restart_unless_only_the_catalog_has_the_file(files):
    assert not files.affects_workers(files.root / "agents/a.yaml")
    note(files, "read", "agents/a.yaml")
    assert all(files.affects_workers(files.root / name) for name in ("agents/a.yaml", "retinue.yaml", "helper.py"))


async def test_an_edit_before_the_wait_is_not_missed(files):
    save(files.root, "helper.py")
    assert await files.until_changed() == {files.root / "helper.py"}


def test_a_process_reports_its_modules_and_what_the_import_reads(tmp_path):
    root = tmp_path / "project"
    save(tmp_path, "project/prompt.txt", "project/later.txt", "library/unused.py")
    (tmp_path / "library/shared.py").write_text("")
    (root / "lazy.py").write_text("")
    (root / "app.py").write_text(
        "import sys, wave, retinue\nsys.path.append('../library')\nimport shared\n"
        "open('prompt.txt').read()\napp = retinue.App()"
    )
    script = """
import msgspec, pathlib, sys
from retinue_core.project.file_uses import load_registry, report_file_uses
report_file_uses(pathlib.Path(), lambda use: print(msgspec.json.encode(use).decode(), file=sys.__stdout__))
load_registry(pathlib.Path())
import lazy
open("later.txt").read()
open("out.txt", "w")
"""
    lines = subprocess.check_output([sys.executable, "-c", script], cwd=root).splitlines()
    uses = [msgspec.json.decode(line, type=FileUse) for line in lines]
    assert {(use.use, use.path.removeprefix(f"{tmp_path}/")) for use in uses} == {
        *(("read", name) for name in ("project/app.py", "project/prompt.txt", "project/lazy.py", "library/shared.py")),
        ("written", "project/out.txt"),
    }
