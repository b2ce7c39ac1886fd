"""A model of a worker. It keeps to the protocol of `durable.attempt`, and its agents do anything at all."""

from dataclasses import dataclass

from msgspec.structs import replace

from kernel.chaos import NAMES, PRICE
from retinue_proto.base import Outcome, Problem, Usage
from retinue_proto.capacity import Refusal
from retinue_proto.catalog import ToolRetry
from retinue_proto.commands import Claim, Command, Grant, Relay, Release, Step
from retinue_proto.doubts import BACK_OFF, BEFORE_CALL, CALL, PREPARE
from retinue_proto.subjects import BUILT_IN_ROUTE
from retinue_proto.tasks import ROOT_TASK, Entry, Handoff, Reservation, TaskSpec, Wait
from retinue_proto.work import AttemptId
from retinue_worker.tools import retries
from simulation.capacity import OF_MODEL, OF_TOOLS, PACE
from simulation.invariants import RESUMING

STEPS_OF_A_TASK = 5
TASKS_THAT_SPAWN = 12
POLICY = ToolRetry(attempts=3)
FAILURES = {
    how: retries.Failed(Outcome("failed", error=Problem(code, how), call_end=end), was_cut_off=code == "timeout")
    for how, code, end in [
        ("raises", "exception", "raised"),
        ("raises NotDone", "exception", "not_done"),
        ("times out", "timeout", "unknown"),
        ("returns what cannot be recorded", "invalid", "unknown"),
    ]
}


@dataclass
class Attempt:
    id: AttemptId
    claim: Claim
    grant: Grant | None = None
    steps: int = 0
    refused: int = 0
    ticket: int = 0  # Of the command whose verdict it waits for.
    asked: Command | None = None
    reserved: Usage | None = None
    spent: Usage | None = None
    wants: Reservation | None = None  # What it left its worker for, to wait for a permit.
    phase: str = ""
    call: str | None = None  # How the tool's function ended, once it has been entered.
    caller: "Attempt | None" = None  # The parent's attempt that relayed to it.
    callee: "Attempt | None" = None  # The call whose relay it went ahead of, until that is confirmed.
    proof: str = ""
    saw: tuple[Entry, ...] = ()  # The outcome that it went ahead on, which its next step records.
    joining: tuple[Entry, ...] = ()  # Likewise, the messages that steer it.
    declined: tuple[str, ...] = ()

    @property
    def is_turn(self):
        return self.grant.thread and self.id.task == ROOT_TASK

    @property
    def is_relaying(self):
        return self.ticket and _relay_of(self.asked)


class Worker:
    def __init__(self, world, name):
        self.world, self.name = world, name
        self.attempts = {}
        self.is_silent = False
        self.unread = []  # What arrived while it was silent.

    def vouches_for(self, attempt):
        relays = (each.id.session for each in self.attempts.values() if each.is_relaying)
        return not self.is_silent and (attempt in self.attempts or attempt.session in relays)

    def crash(self):
        self.attempts, self.unread, self.is_silent = {}, [], False

    def resume(self):
        """It may notice the stall and confirm its claims. It may also have been just past that check."""
        self.is_silent = False
        for attempt in self.attempts.values():
            if not (attempt.ticket or attempt.call or attempt.reserved or attempt.callee) and self.world.chance(0.5):
                self.ask(attempt, attempt.claim)
        unread, self.unread = self.unread, []
        for ticket, verdict in unread:
            self.take_verdict(ticket, verdict)

    def take_offer(self, id):
        if not self.is_silent and id not in self.attempts:
            claim = Claim(id.session, id.task, id.attempt, f"claim-{next(self.world.numbers)}", self.name)
            self.ask(self.attempts.setdefault(id, Attempt(id, claim)), claim)

    def take_abort(self, id):
        if not self.is_silent and (attempt := self.attempts.get(id)) and attempt.grant and not attempt.is_relaying:
            self.hand_back(attempt)

    def take_verdict(self, ticket, verdict):
        if self.is_silent:
            self.unread.append((ticket, verdict))
        elif attempt := next((each for each in self.attempts.values() if each.ticket == ticket), None):
            attempt.ticket = 0
            if verdict.status != "stale":
                attempt.callee = None
            if relay := _relay_of(attempt.asked):
                self.take_relay(attempt, relay, verdict)
            if verdict.status == "refused":
                attempt.refused += 1
                self.take_steers(attempt, verdict.steers)
            else:
                self.obey(attempt, attempt.asked, verdict)

    def take_steers(self, attempt, steers):
        for session in steers:
            attempt.wants = attempt.asked.reserve
            if self.world.fault("message declined"):
                attempt.declined += (session,)
                self.world.auditor.lines.turns[attempt.id.session].declined.add(session)
            else:
                attempt.joining += (Entry(0, "message", b"", joins=session),)

    def take_relay(self, attempt, relay, verdict):
        if verdict.grant:
            child = self.successor(AttemptId(attempt.id.session, verdict.relayed, 1), relay, verdict.grant)
            child.caller = attempt if verdict.status == "ok" and verdict.grant.spec.kind == "tool" else None
            self.world.count("call relayed")
            if verdict.paused:
                self.hand_back(child)
        elif parent := next((each for each in self.attempts.values() if each.callee is attempt), None):
            self.world.count("caller relayed" if verdict.relayed else "caller went ahead in vain")
            parent.callee = None
            if (verdict.paused or not verdict.relayed) and not parent.is_relaying:
                self.hand_back(parent)

    def successor(self, id, relay, grant):
        claim = Claim(id.session, id.task, id.attempt, relay.claim, self.name)
        attempt = self.attempts[id] = Attempt(id, claim, grant, grant.steps, phase=grant.phase)
        return attempt

    def obey(self, attempt, asked, verdict):
        is_step = isinstance(asked, Step)
        if verdict.is_queued:
            self.world.count("request queued for a permit")
        if (
            verdict.status == "stale"
            or verdict.is_queued
            or (is_step and verdict.status == "ok" and (asked.wait or asked.outcome))
        ):
            del self.attempts[attempt.id]
        elif verdict.status == "aborting" or verdict.paused:
            self.hand_back(attempt)
        elif is_step:
            attempt.steps, attempt.saw, attempt.joining = attempt.steps + 1, (), ()
            attempt.spent, attempt.phase = None, asked.phase or attempt.phase
            if asked.reserve:
                attempt.reserved = Usage(input_tokens=asked.reserve.input_tokens, output_tokens=verdict.output_tokens)
        elif not attempt.grant:
            attempt.grant, attempt.steps, attempt.phase = verdict.grant, verdict.grant.steps, verdict.grant.phase
            attempt.wants = self.request() if verdict.grant.fallback else None

    def resend(self):
        for attempt in () if self.is_silent else self.attempts.values():
            if attempt.ticket:
                self.world.command(attempt.asked, self, attempt.ticket)

    def runnable(self):
        return [] if self.is_silent else [attempt for attempt in self.attempts.values() if not attempt.ticket]

    def advance(self, attempt):
        world, spec = self.world, attempt.grant.spec
        if attempt.grant.aborting:
            self.step(attempt, outcome=Outcome("aborted"))
        elif world.fault("worker hands a task back"):
            self.hand_back(attempt, world.chaos.pick("yielded", "blocked"))
        elif spec.kind == "tool":
            self.call_tool(attempt, spec)
        elif attempt.is_turn and not attempt.steps:
            self.step(attempt, phase=RESUMING, resumes=world.auditor.legacy_for(attempt.id.session)[0])
        elif attempt.reserved and world.has_limits and world.fault("provider answers 429"):
            attempt.spent, attempt.reserved = Usage(requests=-1), None
            self.step(attempt, refusal=Refusal(PACE, world.chaos.pick(None, 2.0)))
        elif attempt.reserved:
            attempt.spent, attempt.reserved = world.chaos.part_of(attempt.reserved), None
            world.auditor.see_model_request(attempt.id, attempt.spent)
        elif attempt.wants and not attempt.spent:
            wanted, attempt.wants = attempt.wants, None
            self.step(attempt, reserve=wanted)
        elif world.is_calm or attempt.steps >= STEPS_OF_A_TASK or spec.name == "firing":
            self.step(attempt, outcome=Outcome("failed" if world.chance(0.1) else "completed"))
        elif attempt.is_turn and world.chance(0.7):  # Short turns, or few would get through a line in one storm.
            call = {"spawns": (world.chaos.tool(),), "wait": Wait((), (0,))}
            asking = {"reserve": self.request()}
            self.step(
                attempt,
                **world.chaos.pick(call, asking, asking, {"outcome": Outcome("completed", b"%d" % world.steps)}),
            )
        elif world.has_signals and world.chance(0.4):
            self.step(attempt, **self.receive(attempt.id))
        else:
            self.step(attempt, **self.improvise(attempt.id.task))

    def call_tool(self, attempt, spec):
        """What follows a failure is the product's decision."""
        world = self.world
        if attempt.callee:
            return None  # It starts nothing before its relay is confirmed.
        if attempt.call is None and attempt.phase in BEFORE_CALL:
            self.step(attempt, phase=CALL)
        elif attempt.call is None and world.chance(0.15):
            self.step(attempt, phase=PREPARE)
        elif attempt.call is None:
            attempt.call = "returns" if world.is_calm else world.chaos.pick("returns", "returns", *FAILURES)
            world.auditor.see_call(attempt.id, spec, attempt.call)
        elif attempt.call == "returns":
            self.step(attempt, outcome=Outcome("completed", b"%d" % next(world.numbers)))
        elif retries.needs_person(spec, failed := FAILURES[attempt.call]):
            self.hand_back(attempt)
        else:
            failures, policy = int(attempt.grant.checkpoint or 0) + 1, POLICY if spec.name == "retried" else None
            pause = retries.pause_before_retry(spec, policy, failed.outcome, failures, world.random.random())
            if pause is None:
                return self.step(attempt, outcome=failed.outcome)
            world.count("call retried by its policy")
            attempt.call, timer = None, TaskSpec("timer", "retry", delay=pause)
            self.step(attempt, phase=BACK_OFF, checkpoint=b"%d" % failures, spawns=(timer,), wait=Wait((), (0,)))
        return None

    def receive(self, id):
        """Alone, together or in a race. It may give up the losers of an earlier race."""
        chaos, books = self.world.chaos, self.world.auditor.books[id.session]
        losers = tuple(task for task in books.signals.receivers if books.parents[task] == id.task and chaos.chance(0.7))
        spawns = chaos.receiver(), *chaos.pick((), (chaos.receiver(),), (TaskSpec("timer", "sleep", delay=0.5),))
        return {
            "aborts": losers,
            "spawns": spawns,
            "wait": Wait((), tuple(range(len(spawns))), until_first=chaos.chance(0.6)),
        }

    def improvise(self, task):
        chaos, fields = self.world.chaos, {}
        if chaos.chance(0.05):
            fields["handoff"] = Handoff(chaos.pick(*NAMES), chaos.delegation())
        if task <= TASKS_THAT_SPAWN and chaos.chance(0.35):
            fields |= {"spawns": (chaos.tool(),), "wait": Wait((), (0,))}
        elif task <= TASKS_THAT_SPAWN and chaos.chance(0.7 if task == ROOT_TASK else 0.4):
            spawns = fields["spawns"] = tuple(chaos.spec() for _ in range(chaos.pick(1, 2, 3)))
            if chaos.chance(0.6):
                others = (chaos.random.randint(1, TASKS_THAT_SPAWN),) if chaos.chance(0.15) else ()
                policy = chaos.pick("allSettled", "allSettled", "failFast")
                fields["wait"] = Wait(others, tuple(range(len(spawns))), policy, chaos.chance(0.3))
        elif chaos.chance(0.8):
            fields["reserve"] = self.request()
        if self.world.has_limits and "spawns" in fields:
            fields["spawns"] = tuple(replace(s, capacity=OF_TOOLS) if s.kind == "tool" else s for s in fields["spawns"])
        return {"phase": chaos.pick(None, "think", "resume"), **fields}

    def request(self):
        pick = self.world.chaos.pick
        request = Reservation(pick(0, 10, 40), pick(5, 30, 100), PRICE, PRICE)
        return replace(request, capacity=OF_MODEL + pick((), (PACE,)), fallback=1) if self.world.has_limits else request

    def step(self, attempt, **fields):
        id, fields = attempt.id, fields | {"spent": attempt.spent, "refused": attempt.refused}
        if attempt.is_turn and "reserve" in fields:
            turn = self.world.auditor.lines.turns[id.session]
            turn.takes_steers = attempt.grant.spec.route == BUILT_IN_ROUTE or attempt.grant.spec.name != NAMES[0]
            fields["reserve"] = replace(fields["reserve"], declined=attempt.declined if turn.takes_steers else None)
        entries = attempt.saw + attempt.joining
        step = Step(id.session, id.task, id.attempt, attempt.steps, entries, claim=attempt.proof, **fields)
        wait, caller = step.wait, attempt.caller
        next_id = caller and replace(caller.id, attempt=caller.id.attempt + 1)
        to_child = wait and len(step.spawns) == 1 and not (wait.on or wait.until_first)
        to_parent = step.outcome and caller and next_id not in self.attempts
        if (to_child or to_parent) and self.world.chance(0.9):
            step = replace(step, relay=Relay(f"claim-{next(self.world.numbers)}", self.name))
        self.ask(attempt, step)
        if to_parent and step.relay:
            grant = replace(caller.grant, steps=caller.steps + 1, phase=caller.asked.phase or caller.phase)
            parent = self.successor(next_id, step.relay, grant)
            parent.callee, parent.proof = attempt, step.relay.claim
            parent.saw = (Entry(id.task, step.outcome.status, step.outcome.result),)

    def ask(self, attempt, command):
        attempt.ticket, attempt.asked = next(self.world.numbers), command
        self.world.command(command, self, attempt.ticket)

    def hand_back(self, attempt, cause="yielded"):
        id = attempt.id
        del self.attempts[id]
        in_once_call = attempt.call and attempt.grant.spec.once
        cause = "silent" if in_once_call else cause
        self.world.command(Release(id.session, id.task, id.attempt, cause, claim=attempt.proof))


def _relay_of(command):
    return command.relay if isinstance(command, Step) else None
