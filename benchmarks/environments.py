"""Install each peer apart, under .peers, so that its dependencies never become ours."""

import os
import shutil
import subprocess
import venv
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parent / ".peers"


class Missing(Exception):
    """A peer's server is not there, and cannot be installed."""


@dataclass(frozen=True)
class Environment:
    name: str
    packages: tuple[str, ...]
    server: str | None = None  # A program that it needs, and the conda-forge package that has it.
    server_package: str = ""

    @property
    def python(self) -> Path:
        return ROOT / self.name / "bin" / "python"

    @property
    def variables(self) -> dict[str, str]:
        return os.environ | {"PATH": os.pathsep.join((str(self._server_home / "bin"), os.environ["PATH"]))}

    @property
    def _server_home(self) -> Path:
        return ROOT / f"{self.name}-server"

    def install(self) -> None:
        if self.server and not shutil.which(self.server, path=self.variables["PATH"]):
            if not shutil.which("micromamba"):
                raise Missing(f"Put `{self.server}` on PATH, or `micromamba`, which then installs it.")
            create = ["micromamba", "create", "--quiet", "--yes", "--channel=conda-forge"]
            subprocess.run([*create, f"--prefix={self._server_home}", self.server_package], check=True)
        if not self.python.exists():
            venv.create(ROOT / self.name, with_pip=True)
        install = [self.python, "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
        subprocess.run([*install, *self.packages], check=True)


PEERS = {
    "LangGraph": Environment(
        "langgraph",
        (
            "psutil",
            "langgraph==1.3.6",
            "langgraph-checkpoint-sqlite==3.1.2",
            "langchain==1.7.1",
            "langchain-openai==1.8.11",
        ),
    ),
    "DBOS": Environment("dbos", ("psutil", "dbos==3.9.0"), "initdb", "postgresql=18.6"),
    "Temporal": Environment("temporal", ("psutil", "temporalio==1.38.0"), "temporal", "temporalio-cli=1.7.0"),
}
CHART = Environment("chart", ("matplotlib",))
