"""Where the stored records are defined. It follows a move or a rename, so that stored.txt need not."""

STORED = {
    "retinue_proto.events": "Append",
    "retinue_proto.commands": "CommandBatch",
    "retinue_proto.catalog": "Catalog Source TokenHolder NoticeProgress Layout Lease RetryClaim",
    "retinue_proto.retention": "Checkpoint Pruning",
    "retinue_proto.schedules": "ScheduleStates",
    "retinue_proto.graph": "Node",
    "retinue_scheduler.commit_log": "Snapshot",
    "retinue_projection.views": "TaskRecord SessionRecord Ending",
    "retinue_approvals.inbox": "InboxItem",
    "retinue_proto.conversation": "UserMessage Reply ToolResult",
    "retinue_worker.durable.backoff": "Failures",
    "retinue_worker.durable.children": "BestOfDefinition",
    "retinue_worker.durable.reuse": "Race",
    "retinue_worker.tools.guard": "GuardedAgent",
    "retinue_worker.tools.guardrails": "Check",
    "retinue_worker.engines.model": "LoopCheckpoint",
    "retinue_worker.engines.mission.stages": "MissionCheckpoint Move Stage",
    "retinue_worker.engines.openai_agents.steps": "Record",
    "retinue_worker.engines.openai_agents.items": "Response",
    "retinue_worker.engines.openai_agents.callbacks": "GuardrailRecord",
    "retinue_worker.engines.openai_agents.tool_task": "CallOrigin",
}
# A record with no tag does not store its name, so it may be renamed. The pins keep the name that it was released under.
RELEASED_AS = {
    "ApprovalPolicy": "Terms",
    "BestOfDefinition": "Contest",
    "CallOrigin": "Caller",
    "GuardrailRecord": "Verdict",
    "InboxItem": "Request",
    "JobState": "Job",
    "LoopCheckpoint": "Checkpoint",
    "MissionCheckpoint": "Checkpoint",
    "Redelivery": "Retry",
    "RetryPolicy": "Retry",
    "ToolUse": "ToolCall",
}
