import textwrap

import pytest

from retinue_core.errors.mistakes import InvalidDefinitions
from retinue_core.project.loader import load_project

MODELS = "models: {default: {provider: openai, model: small}, big: {provider: anthropic, model: large}}\n"
# Two lines, so a test's own code starts on line 3.
APP_HEADER = "from retinue.app import App\napp = App()\n"


@pytest.fixture
def write(tmp_path):
    """Write a project. Text is dedented, app.py gets its header, and retinue.yaml defaults to two models."""

    def write(files):
        for name, content in ({"retinue.yaml": MODELS} | files).items():
            if isinstance(content, str):
                header = APP_HEADER if name == "app.py" else ""
                content = (header + textwrap.dedent(content).lstrip("\n")).encode()
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(content)
        return tmp_path

    return write


@pytest.fixture
def load(write):
    return lambda files: load_project(write(files))


@pytest.fixture
def mistakes(load):
    def mistakes(files):
        with pytest.raises(InvalidDefinitions) as caught:
            load(files)
        return [str(mistake) for mistake in caught.value.mistakes]

    return mistakes
