"""LangGraph with AsyncSqliteSaver and durability="sync", which fsyncs each step.

It has no child workflows, so a child is a checkpointed subgraph started with Send.
"""

import contextlib
import operator
import os
import tempfile
import uuid
from collections.abc import AsyncIterator
from typing import Annotated, Any, TypedDict

from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import START, StateGraph
from langgraph.types import Send
from workloads import STEPS, measure


class Joined(TypedDict):
    results: Annotated[list[Any], operator.add]


class State(Joined, total=False):
    i: int
    value: dict[str, Any]


async def step(state: State) -> dict[str, Any]:
    return {"i": state["i"] + 1, "value": {"i": state["i"], "ok": True}}


async def child_step(state: State) -> dict[str, Any]:
    return {"results": [{"i": state["i"], "ok": True}]}


def sequence(nodes: list[Any], **options: Any) -> StateGraph:
    graph = StateGraph(State, **options).add_sequence([(f"n{i}", node) for i, node in enumerate(nodes)])
    return graph.add_edge(START, "n0")


async def run(graph: Any, state: dict[str, Any]) -> State:
    return await graph.ainvoke(state, {"configurable": {"thread_id": str(uuid.uuid4())}}, durability="sync")


class LangGraph:
    def __init__(self, saver: AsyncSqliteSaver) -> None:
        self._chain = sequence([step] * STEPS).compile(saver)
        parent = StateGraph(State).add_node("child", sequence([child_step], output_schema=Joined).compile())
        parent.add_conditional_edges(START, lambda state: [Send("child", {"i": i}) for i in range(state["i"])])
        self._parent = parent.compile(saver)

    async def chain(self) -> int:
        return (await run(self._chain, {"i": 0}))["i"]

    async def fan_out(self, children: int) -> int:
        return len((await run(self._parent, {"i": children}))["results"])


@contextlib.asynccontextmanager
async def open_runtime() -> AsyncIterator[LangGraph]:
    with tempfile.TemporaryDirectory() as folder:
        async with AsyncSqliteSaver.from_conn_string(f"{folder}/checkpoints.db") as saver:
            yield LangGraph(saver)


if __name__ == "__main__":
    os.environ["LANGSMITH_TRACING"] = os.environ["LANGCHAIN_TRACING_V2"] = "false"
    measure(open_runtime)
