"""Random commands of every kind for one session, most of them plausible and some of them wrong."""

from kernel.harness import ID, ROOT, agent, tool
from retinue_proto.base import Outcome, Problem, Usage
from retinue_proto.commands import Abort, Claim, Decide, Orphan, Refuse, Release, Send, Start, Step, Tick
from retinue_proto.doubts import PREPARE
from retinue_proto.subjects import BUILT_IN_ROUTE
from retinue_proto.tasks import (
    CHOICES,
    SESSION,
    ApprovalPolicy,
    Budget,
    Decision,
    Delegation,
    Escalation,
    Handoff,
    Note,
    Reservation,
    Signal,
    TaskSpec,
    Wait,
)

NAMES = ("ann", "bob", "cy")
SIGNALS = ("paid", "paid", "sent")
PRICE = 0.001
LADDER = (Escalation(20, ("leads",)), Escalation(40, ("manager",)), Escalation(90, ("nobody",)))


class Chaos:
    def __init__(self, run, random):
        self.run, self.random = run, random
        self.sent = []
        self.unfinished_calls = []  # What the worker of each released attempt might still send.

    def pick(self, *options):
        return self.random.choice(options)

    def chance(self, probability):
        return self.random.random() < probability

    def start(self):
        root = self.agent() if self.chance(0.8) else TaskSpec("mission", "audit", BUILT_IN_ROUTE)
        return Start(ID, b"request", "catalog", root, self.budget())

    def command(self):
        makers = {
            self.claim: 30,
            self.step: 45,
            self.release: 8,
            self.decide: 10,
            self.tick: 6,
            self.signal: 3,
            self.abort: 1.5,
            self.orphan: 1,
            self.echo: 5,
            self.late_result: 1,
            self.rival: 0.5,
        }
        self.sent.append(self.random.choices(list(makers), list(makers.values()))[0]())
        return self.sent[-1]

    def task(self, suits=lambda task: True):
        session = self.run.session
        suitable = [task.id for task in session.tasks.values() if suits(task)]
        return self.pick(*suitable) if suitable and self.chance(0.95) else self.random.randint(0, session.next_id)

    def attempt(self, task):
        effects = self.run.effects.get(task)
        return effects.attempt if effects and self.chance(0.95) else self.pick(0, 1, 2)

    def claim(self):
        task = self.task(lambda task: task.is_ready)
        return Claim(ID, task, self.attempt(task), f"claim-{len(self.sent)}", self.pick("east", "west"))

    def step(self):
        task = self.task(lambda task: task.holder)
        live = self.run.session.tasks.get(task)
        fields = {
            "phase": self.pick(None, "think", "resume", PREPARE),
            "notes": self.pick((), (), (Note("lead", "note"),)),
        }
        if self.chance(0.4):
            fields["spawns"] = tuple(self.spec() for _ in range(self.pick(1, 2, 3)))
        if self.chance(0.03):
            fields["aborts"] = (self.task(),)
        if self.chance(0.08):
            fields["handoff"] = Handoff(self.pick(*NAMES), self.delegation())
        if live and live.reserved and self.chance(0.8):
            fields["spent"] = self.part_of(live.reserved)
        may_end = task != ROOT or self.chance(0.1)  # Or most runs would be over before they had grown.
        for part in self.random.sample(["wait", "reserve", "reserve", "outcome", None], 1 + self.chance(0.03)):
            if part == "wait":
                spawned = range(len(fields.get("spawns", ())) + self.chance(0.03))
                on = tuple(self.task() for _ in range(self.pick(0, 0, 1, 2)))
                fields[part] = Wait(on, tuple(spawned), self.pick("allSettled", "failFast"), self.chance(0.3))
            elif part == "reserve" and may_end:
                fields[part] = Reservation(self.pick(0, 10, 40), self.pick(0, 5, 30, 30, 100), PRICE, PRICE)
            elif part == "outcome" and may_end:
                fields[part] = Outcome(self.pick("completed", "completed", "failed"))
        number = live.steps if live and self.chance(0.95) else self.pick(0, 1, 2)
        return Step(ID, task, self.attempt(task), number, **fields)

    def part_of(self, reserved):
        output = self.random.randint(0, reserved.output_tokens)
        total = reserved.input_tokens + output
        return Usage(0, 0, reserved.input_tokens, output, total, total * PRICE)

    def release(self):
        task = self.task(lambda task: task.holder and (task.spec.once or self.chance(0.4)))
        attempt = self.attempt(task)
        self.unfinished_calls.append(Step(ID, task, attempt, 0, outcome=Outcome("completed")))
        return Release(ID, task, attempt, self.pick("yielded", "silent", "silent", "blocked"))

    def late_result(self):
        return self.pick(*self.unfinished_calls[-3:]) if self.unfinished_calls else self.release()

    def decide(self):
        task = self.task(lambda task: task.spec.kind in CHOICES)
        choice = self.pick("approve", "approve", "reject", "answer", "done", "retry", "retry", "fail")
        grant = self.pick(None, Budget(max_requests=2, max_total_tokens=50), Budget(timeout=20))
        passed_on = ApprovalPolicy(("leads",), 30) if self.chance(0.2) else None
        args = self.pick(None, b"{}")
        return Decide(ID, task, Decision("decision", choice, "support", args, grant=grant, passed_on=passed_on))

    def tick(self):
        self.run.now += self.pick(0, 1, 10, 25)
        return Tick(ID, self.task(lambda task: self.run.session.due(task) is not None))

    def signal(self):
        number = self.random.randint(0, 20)
        return Send(ID, Signal(self.pick(*SIGNALS), b"%d" % number), f"key-{number}")

    def abort(self):
        return Abort(ID, SESSION if self.chance(0.1) else self.task(lambda task: task.id != ROOT), self.chance(0.5))

    def orphan(self):
        return Orphan(ID, self.task(lambda task: task.abort_requested))

    def echo(self):
        return self.pick(*self.sent) if self.sent else self.start()

    def rival(self):
        return self.pick(self.start(), Refuse(ID, b"another request", Problem("invalid", "It is broken.")))

    def spec(self):
        fields = {
            "placement": self.pick("task", "task", "task", "conversation", "background"),
            "terms": self.pick(ApprovalPolicy(), ApprovalPolicy(("support",), 60, LADDER)),
        }
        match self.pick("agent", "agent", "tool", "tool", "tool", "timer", "signal", "request", "colleague", "other"):
            case "agent":
                return self.agent(**fields)
            case "tool":
                return self.tool(**fields)
            case "timer":
                return TaskSpec("timer", "sleep", delay=self.pick(0, 15, 500), **fields)
            case "signal":
                return self.receiver(**fields)
            case "request":
                return TaskSpec(self.pick(*CHOICES), "ask", gated=self.chance(0.05), **fields)
            case "colleague":
                return TaskSpec("colleague", self.pick("parent", *NAMES), BUILT_IN_ROUTE, max_questions=2, **fields)
        kind, refusal = self.pick("best_of", "best_of", "guardrail"), self.pick(None, None, Problem("missing", "No."))
        return TaskSpec(kind, self.pick(*NAMES), self.pick("code", BUILT_IN_ROUTE, ""), refusal=refusal, **fields)

    def receiver(self, **fields):
        return TaskSpec("signal", self.pick(*SIGNALS), timeout=self.pick(None, 0, 1, 20), **fields)

    def tool(self, **fields):
        flags = {"once": self.chance(0.6), "gated": self.chance(0.3), "abort_handler": self.chance(0.2)}
        flags["declared_once"] = flags["once"] and self.chance(0.7)
        # Few enough that the same call is asked for again, as by an agent, a node or a session that retries.
        call = {"name": self.pick("send", "retried"), "input": self.pick(b'{"to":1}', b'{"to":2}')}
        return tool(timeout=self.pick(None, None, 30), **call, **flags, **fields)

    def agent(self, **fields):
        delegation, budget = self.delegation(), self.budget()
        return agent(
            self.pick(*NAMES),
            delegation.allow,
            delegation.max_depth,
            delegation.max_children,
            self.pick("code", BUILT_IN_ROUTE),
            budget=budget,
            timeout=self.pick(None, None, None, None, 100),
            abort_handler=self.chance(0.6),
            **fields,
        )

    def delegation(self):
        return Delegation(self.pick(NAMES, NAMES, NAMES[:2]), self.pick(1, 2, 3), self.pick(None, 2, 4))

    def budget(self):
        caps = {
            "max_requests": 4,
            "max_tool_calls": 2,
            "max_input_tokens": 100,
            "max_output_tokens": 120,
            "max_total_tokens": 200,
            "max_cost_usd": 0.2,
            "timeout": self.pick(10, 30, 100),
        }
        chosen = {name: cap for name, cap in caps.items() if self.chance(0.2)}
        return Budget(**chosen, on_exceed=self.pick("stop", "ask", "ask"))
