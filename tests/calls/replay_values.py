"""Run by a test under another hash seed: it replays a recorded log, and prints how each session then ends."""

import asyncio
import json
import sys
from pathlib import Path

from retinue_core.project.app_module import load_registry
from retinue_core.project.loader import load_project
from retinue_proto import codec
from retinue_proto.events import Commit
from support.in_process import in_process

PROJECT = Path(__file__).parent / "values_project"


async def replay(folder):
    commits = codec.unpack((folder / "log").read_bytes(), list[Commit])
    async with in_process(folder, load_project(PROJECT).catalog, load_registry(PROJECT)) as world:
        world.recover(commits)
        results = [await world.result(session) for session in dict.fromkeys(commit.session for commit in commits)]
    print(json.dumps({"results": results, "called again": len(sys.modules["app"].arrived)}))


if __name__ == "__main__":
    asyncio.run(replay(Path(sys.argv[1])))
