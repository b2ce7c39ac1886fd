"""Scripts of tasks, against what another implementation of the task model did with them. See data/README.md."""

import json
from itertools import groupby
from pathlib import Path

import pytest

from kernel.harness import ROOT, Run, agent
from retinue_proto.base import Outcome
from retinue_proto.tasks import TaskSpec, Wait

SCENARIOS = json.loads((Path(__file__).parent / "data" / "task_scenarios.json").read_text())["scenarios"]
ENDS = {"complete": "completed", "fail": "failed", "throw": "faulted", "nothing": "faulted"}
NO_SUCH_TASK = 999


class Player:
    """Plays the worker. The session's root task is a hidden driver, which owns the conversation called `root`."""

    def __init__(self, scripts):
        self.scripts = scripts
        self.run = Run(agent("driver", allow=scripts, max_depth=len(scripts)))
        self.run.claim(ROOT)
        self.ids, self.names = {}, {}
        self.released, self.holding = set(), set()
        self.handled_abort, self.resumed_with, self.wait_refused = [], {}, []

    def do(self, action, target):
        returned = None
        match action:
            case "start":
                self.spawn(ROOT, [target], "conversation")
            case "release":
                self.released.add(target)
            case "abort_task":
                verdict = self.run.abort(self.ids[target], background=False)
                returned = {"ok": "marked", "stale": "terminal"}[verdict.status]
            case _:
                self.run.abort(
                    background={"abort_conversation": False, "abort_conversation_with_background": True}[action]
                )
        while any(self.advance(task) for task in list(self.run.effects)):
            pass
        return returned

    def spawn(self, parent, names, placement):
        specs = []
        for name in names:
            script = self.scripts[name]
            fields = {"placement": "background" if script.get("background") else placement, "abort_handler": True}
            owns_conversation = "spawn_in_owned_conversation" in script
            specs.append(agent(name, **fields) if owns_conversation else TaskSpec("mission", name, "code", **fields))
        for name, task in zip(names, self.run.spawn(parent, *specs), strict=True):
            self.ids[name], self.names[task] = task, name

    def advance(self, task):
        effects = self.run.effects[task]
        if effects.holder and effects.aborting:
            self.holding.discard(task)
            self.run.release(task)
        elif effects.offer_on:
            self.begin(task, self.names[task], self.run.claim(task).grant)
        elif task in self.holding and self.names[task] in self.released:
            self.holding.remove(task)
            self.wait_or_end(task, self.names[task])
        else:
            return False
        return True

    def begin(self, task, name, grant):
        script = self.scripts[name]
        if grant.aborting:
            self.handled_abort.append(name)
            self.run.finish(task, Outcome("aborted"))
        elif grant.phase == "resume":
            self.resumed_with[name] = [grant.outcomes[self.ids[other]].status for other in script["wait"]["on"]]
            self.end(task, script)
        else:
            for key, placement in ("spawn", "task"), ("spawn_in_owned_conversation", "conversation"):
                if key in script:
                    self.spawn(task, script[key], placement)
            if script.get("hold"):
                self.holding.add(task)
            else:
                self.wait_or_end(task, name)

    def wait_or_end(self, task, name):
        script = self.scripts[name]
        if wait := script.get("wait"):
            on = tuple(self.ids.get(other, NO_SUCH_TASK) for other in wait["on"])
            if self.run.step(task, phase="resume", wait=Wait(on, policy=wait["policy"])).status == "ok":
                return
            self.wait_refused.append(name)
            if not script.get("catch_refusal"):
                script = {"end": "throw"}
        self.end(task, script)

    def end(self, task, script):
        self.run.finish(task, Outcome(ENDS[script.get("end", "complete")]))

    def states_in(self, graph):
        states = {}
        for node in graph["tasks"].values():
            if node["id"] != ROOT:
                state = states[self.names[node["id"]]] = node["state"] | {"abortRequested": node["abortRequested"]}
                if "on" in state:
                    state["on"] = [self.names[other] for other in state["on"]]
        return states

    def history_of(self, name):
        graphs = (self.states_in(frame["value"]) for frame in self.run.frames)
        return [state for state, _ in groupby(graph[name] for graph in graphs if name in graph)]

    def node_of(self, name):
        key = str(self.ids[name])
        node = [frame["value"]["tasks"][key] for frame in self.run.frames if key in frame["value"]["tasks"]][-1]
        conversations = {ROOT: "root"} | {task: f"{owner}.conversation" for task, owner in self.names.items()}
        return {
            "owner": self.names[node["owner"]] if "owner" in node else None,
            "conversation": conversations[node["conversationId"]],
            "background": node["background"],
            "conversations": [conversations[owned] for owned in node["conversations"]],
        }


@pytest.mark.parametrize("scenario", SCENARIOS, ids=lambda scenario: scenario["name"])
def test_scenario(scenario):
    player, observed = Player(scenario["script"]["tasks"]), scenario["observed"]
    for (action, target), expected in zip(scenario["script"]["steps"], observed["steps"], strict=True):
        assert player.do(action, target) == expected.get("returned")
        assert player.states_in(player.run.graph) == expected["live_after"], (action, target)

    records = {name: player.run.records[task] for name, task in player.ids.items()}
    assert {name: record.outcome.status for name, record in records.items()} == observed["outcomes"]
    assert player.resumed_with == observed["resumed_with"]
    assert player.wait_refused == observed["wait_refused"]
    assert {name: player.node_of(name) for name in records} == observed["nodes"]
    assert {name: player.history_of(name) for name in records} == observed["states"]

    handled = player.handled_abort
    assert sorted(handled) == sorted(observed["abort_handler_order"])
    for place, name in enumerate(handled):
        assert player.names.get(records[name].parent) not in handled[:place], "an owner's handler ran first"
