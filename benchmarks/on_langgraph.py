"""LangGraph with AsyncSqliteSaver and durability="sync", which fsyncs each step.

It has no child workflows, so a child is a checkpointed subgraph started with Send. An agent that a model
drives is LangChain's `create_agent`, on the same saver.
"""

import contextlib
import functools
import operator
import os
import sys
import uuid
from collections.abc import AsyncIterator, Sequence
from pathlib import Path
from typing import Annotated, Any, TypedDict

from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import START, StateGraph
from langgraph.types import Command, Send, interrupt
from model_server import model_server, task_of
from peer import Peer, measure
from workloads import MODEL_WORKLOADS, STEPS, each, nothing, stall_once


class Joined(TypedDict):
    results: Annotated[list[Any], operator.add]


class State(Joined, total=False):
    i: int
    value: dict[str, Any]
    text: str


async def step(state: State) -> dict[str, Any]:
    return {"i": state["i"] + 1, "value": await nothing(state["i"])}


async def child_step(state: State) -> dict[str, Any]:
    return {"results": [await nothing(state["i"])]}


async def ask(state: State) -> dict[str, Any]:
    return {"text": interrupt("Go on?")}


async def stalling_step(state: State) -> None:
    await stall_once(state["text"])


async def look_up(key: str) -> str:
    """Give the value of a key."""
    return key


def sequence(nodes: list[Any], **options: Any) -> StateGraph:
    graph = StateGraph(State, **options).add_sequence([(f"n{i}", node) for i, node in enumerate(nodes)])
    return graph.add_edge(START, "n0")


async def run(graph: Any, given: Any, thread: str | None = None) -> dict[str, Any]:
    config = {"configurable": {"thread_id": thread or str(uuid.uuid4())}}
    return await graph.ainvoke(given, config, durability="sync")


class LangGraph(Peer):
    def __init__(self, path: str, saver: AsyncSqliteSaver, model_url: str) -> None:
        super().__init__(path)
        self._saver, self._model_url = saver, model_url
        self._chains = {STEPS: sequence([step] * STEPS).compile(saver)}
        self._waiting = sequence([ask, step]).compile(saver)
        self._stalling = sequence([stalling_step]).compile(saver)
        parent = StateGraph(State).add_node("child", sequence([child_step], output_schema=Joined).compile())
        parent.add_conditional_edges(START, lambda state: [Send("child", {"i": i}) for i in range(state["i"])])
        self._parent = parent.compile(saver)

    @functools.cached_property
    def _thinker(self) -> Any:
        """Made while warming up. Its imports would add to the time that a restart takes in w5."""
        from langchain.agents import create_agent
        from langchain_openai import ChatOpenAI

        model = ChatOpenAI(model="scripted", base_url=self._model_url, api_key="unused", use_responses_api=False)
        prompt = "Look up what you are asked for, then answer."
        return create_agent(model, [look_up], system_prompt=prompt, checkpointer=self._saver)

    async def converse(self, turns: int) -> str:
        messages = (await run(self._thinker, {"messages": [("user", task_of(turns))]}))["messages"]
        assert len(messages) == 2 * turns
        return messages[-1].content

    async def chain(self, steps: int) -> int:
        return (await run(self._chains[steps], {"i": 0}))["i"]

    async def fan_out(self, children: int) -> int:
        return len((await run(self._parent, {"i": children}))["results"])

    async def park(self, runs: Sequence[str]) -> None:
        await each(runs, lambda thread: run(self._waiting, {"i": 0}, thread))

    async def decide(self, thread: str) -> str:
        return (await run(self._waiting, Command(resume="yes"), thread))["text"]

    async def start_stalling(self, folder: str) -> None:
        await run(self._stalling, {"text": folder}, "stalled")

    async def finish_stalled(self) -> None:
        """Nothing resumes by itself: the application has to invoke the thread again."""
        await run(self._stalling, None, "stalled")


def open_store(folder: Path) -> contextlib.nullcontext[str]:
    return contextlib.nullcontext(str(folder / "checkpoints.db"))


@contextlib.asynccontextmanager
async def open_peer(path: str) -> AsyncIterator[LangGraph]:
    async with AsyncSqliteSaver.from_conn_string(path) as saver:
        with model_server() if sys.argv[1] in MODEL_WORKLOADS else contextlib.nullcontext("") as model_url:
            yield LangGraph(path, saver, model_url)


if __name__ == "__main__":
    os.environ["LANGSMITH_TRACING"] = os.environ["LANGCHAIN_TRACING_V2"] = "false"
    measure(open_store, open_peer)
