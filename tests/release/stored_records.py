"""Where the stored records are defined. It follows a move or a rename, so that stored.txt need not."""

STORED = {
    "retinue_proto.events": "Append",
    "retinue_proto.commands": "CommandBatch",
    "retinue_proto.catalog": "Catalog Source TokenHolder NoticeProgress Layout Lease",
    "retinue_proto.retention": "Checkpoint Pruning",
    "retinue_proto.graph": "Node",
    "retinue_scheduler.commit_log": "Snapshot",
    "retinue_projection.views": "TaskRecord SessionRecord Ending",
    "retinue_approvals.inbox": "InboxItem",
    "retinue_worker.children": "Contest",
    "retinue_worker.models.conversation": "UserMessage Reply ToolResult",
    "retinue_worker.model_loop.guard": "GuardedAgent",
    "retinue_worker.model_loop.requests": "Failures",
    "retinue_worker.kinds.model_agent": "Checkpoint",
    "retinue_worker.kinds.guardrail": "Check",
    "retinue_worker.missions.stages": "Checkpoint Move Stage",
    "retinue_worker.agents_sdk.steps": "Record",
    "retinue_worker.agents_sdk.items": "Response",
    "retinue_worker.agents_sdk.callbacks": "Verdict",
    "retinue_worker.agents_sdk.tool_task": "Caller",
}
# A record with no tag does not store its name, so it may be renamed. The pins keep the name that it was released under.
RELEASED_AS = {
    "ApprovalPolicy": "Terms",
    "InboxItem": "Request",
    "JobState": "Job",
    "Redelivery": "Retry",
    "RetryPolicy": "Retry",
}
