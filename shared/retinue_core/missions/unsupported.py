"""What compiles, but the mission runner cannot run yet. It is refused, so that no setting is accepted and ignored."""

from retinue_proto.missions import AgentExecutor, Mission, Policies


def not_supported(mission: Mission) -> str | None:
    uses = {"`style: llm`": mission.awaits_plan, "this `strategy`": mission.planner.strategy != "linear"}
    for node in mission.nodes:
        agent = node.executor if isinstance(node.executor, AgentExecutor) else AgentExecutor("", {})
        of_node = {
            f"a node of the type `{node.type}`": node.type not in ("tool", "human", "agent"),
            "`needs`": node.needs is not None,
            "a policy": node.policies != Policies(),
            "`timeout`": node.timeout is not None,
            "`retryPolicy`": node.retry.max_attempts > 1,
            "this `effectClass`": node.type == "tool" and node.repeatable,
            "`best_of`": agent.best_of is not None,
            "`llm`": agent.model is not None,
        }
        uses |= {feature: True for feature, used in of_node.items() if used}
    listed = ", ".join(feature for feature, used in uses.items() if used)
    return f"Running a mission with these is not supported yet: {listed}. Remove them." if listed else None
