"""Put events into words. No argument, answer or result is shown, since a session's history takes no token."""

from collections.abc import Iterator

from retinue_core.formats.fields import rfc3339
from retinue_core.formats.money import dollars
from retinue_projection.explanations import first_ids, in_words
from retinue_proto import events as ev
from retinue_proto.reports import Happening

SHOWN_IDS = 10


def happenings(commit: ev.Commit) -> Iterator[Happening]:
    at = rfc3339(commit.at)
    for event in commit.events:
        if told := _tell(event):
            yield Happening(commit.seq, at, getattr(event, "task", None), *told)
        if isinstance(event, ev.TaskCreated | ev.OutcomeReached):
            warnings = event.spec.warnings if isinstance(event, ev.TaskCreated) else event.outcome.warnings
            yield from (Happening(commit.seq, at, event.task, "warned", text) for text in warnings)


def _by(person: str) -> str:
    return person and f"by {person}"


def _tell(event: ev.Event) -> tuple[str, str] | None:
    match event:
        case ev.SessionStarted():
            return "started", ", ".join(filter(None, (_by(event.started_by), f"definitions {event.catalog[:12]}")))
        case ev.SessionRefused():
            return "refused", f"{event.problem.code}: {event.problem.message}"
        case ev.SessionPaused():
            return "paused" if event.paused else "resumed", _by(event.by)
        case ev.SessionClosed():
            return "closed", ""
        case ev.SignalSent():
            return "signalled", event.signal.name
        case ev.TurnBegan():
            return "turn_began", ""
        case ev.TurnJoined():
            return "joined", f"the turn of {event.turn}"
        case ev.TaskCreated(spec=spec) if spec.reused and spec.priors:
            return "reused", f"{spec.kind} {spec.name}, from task {spec.priors[0].task} of {spec.priors[0].session}"
        case ev.TaskCreated(spec=spec):
            return "created", f"{spec.kind} {spec.name}" + (f", by task {event.parent}" if event.parent else "")
        case ev.TaskRefused(spec=spec):
            return "refused", f"{spec.kind} {spec.name}: {event.problem.code}: {event.problem.message}"
        case ev.TaskClaimed():
            return "claimed", f"worker {event.worker}"
        case ev.StepRecorded() if event.entries:
            return "recorded", ", ".join(dict.fromkeys(entry.signature for entry in event.entries))
        case ev.HandedOff():
            return "handed_off", f"to {event.handoff.agent}"
        case ev.TaskWaiting() if event.on:
            return "waiting", f"on {first_ids(event.on, SHOWN_IDS)}"
        case ev.TaskReleased():
            return event.cause, event.reason
        case ev.Spent(usage=usage) if usage.total_tokens:
            cost = f", {dollars(usage.cost_usd)}" if usage.cost_usd else ""
            return "spent", f"{usage.input_tokens} tokens in, {usage.output_tokens} out{cost}"
        case ev.PermitAsked():
            return "queued", f"for {in_words(event.limit)}"
        case ev.RateLimited():
            return "rate_limited", "the provider answered 429"
        case ev.BudgetDecided() if event.more:
            return "granted", ", ".join(f"{amount:g} more of {limit}" for limit, amount in event.more.items())
        case ev.AbortMarked():
            return "abort_requested", _by(event.by)
        case ev.OutcomeReached(outcome=outcome):
            return outcome.status, f"{outcome.error.code}: {outcome.error.message}" if outcome.error else ""
        case ev.RequestOpened():
            return "opened", f"for {', '.join(event.to) or 'anyone'}, until {rfc3339(event.deadline)}"
        case ev.RequestEscalated():
            return "escalated", f"to {', '.join(event.to)}"
        case ev.RequestClosed(decision=decision):
            edit = ", with other arguments" if decision and decision.args else ""
            edit += f", passed on to {', '.join(decision.passed_to)}" if decision and decision.passed_to else ""
            return event.closure, f"{decision.choice} by {decision.by}{edit}" if decision else ""
    return None
