"""The services that follow COMMITS, each at its own pace, and the people who use the inbox."""

from collections import Counter
from types import SimpleNamespace

from msgspec.structs import replace

from kernel.harness import as_json
from retinue.watch import _patched
from retinue_approvals import checks
from retinue_approvals.inbox import InboxStore
from retinue_core.formats.values import to_json
from retinue_core.service.commit_reader import PLACE_BITS
from retinue_projection.views import SessionView
from retinue_proto import codec
from retinue_proto.api import DecideRequest
from retinue_proto.base import RetinueError
from retinue_proto.catalog import OWNER, Catalog
from retinue_proto.commands import Decide
from retinue_proto.events import Append
from retinue_proto.tasks import CHOICES, ApprovalPolicy, Decision

CATALOG = Catalog(people=("support", "lena", "manager", "intern"), groups={"leads": ("lena",)})
NO_DATABASE = SimpleNamespace(queue=lambda statement, row: None)


class Reader:
    def __init__(self, world):
        self.world, self.position = world, 0

    @property
    def is_behind(self):
        return self.position < len(self.world.broker.commits)

    def read(self):
        for body in self.world.broker.commits[self.position : self.position + self.world.random.randint(1, 8)]:
            self.position += 1
            self.fold(codec.unpack(body, Append))


class Projection(Reader):
    """With one watcher of every session, who sees frames alone."""

    def __init__(self, world):
        super().__init__(world)
        self.views, self.statuses = {}, Counter()
        self.graphs, self.latest_frames, self.results = {}, Counter(), Counter()

    def fold(self, append):
        for commit in append.commits:
            session = commit.session
            view = self.views.get(session) or self.views.setdefault(session, SessionView(session))
            frame, _, ending = view.fold(commit, self.statuses)
            self.results[session] += ending is not None
            if frame:
                assert frame.prev == self.latest_frames[session], "a watch has a gap"
                self.latest_frames[session] = frame.seq
                self.graphs[session] = _patched(self.graphs.get(session, {"tasks": {}}), as_json(frame.ops))
        self.world.auditor.see_graphs(self.position, self.graphs)


class Approvals(Reader):
    def __init__(self, world):
        super().__init__(world)
        self.inbox = InboxStore(NO_DATABASE)
        self.callers = []  # Each waits for a request to close, to learn whether its decision won.

    @property
    def open_requests(self):
        return [request for request in self.inbox.recent.values() if not request.closing]

    def fold(self, append):
        self.inbox.fold(append, self.position << PLACE_BITS)
        self.world.auditor.see_inbox(self.position, self.open_requests)
        for request, decision in self.callers:
            if request.closing and request.closing.decision == decision:
                self.world.auditor.see_confirmation(request, decision)
            elif request.closing:
                self.world.count(f"decision refused: {checks.why_closed(request).code}")
        self.callers = [caller for caller in self.callers if not caller[0].closing]

    def let_somebody_decide(self):
        """Anybody tries anything, on what this replica knows so far."""
        world, pick = self.world, self.world.chaos.pick
        if not (requests := self.open_requests):
            return
        request, person = pick(*requests), pick(OWNER, "support", *CATALOG.people)
        kind = request.opening.kind if world.chance(0.9) else pick(*CHOICES)
        choice = pick(*CHOICES[kind], "retry" if kind == "unknown_outcome" else CHOICES[kind][0])
        more = pick(None, {"max_requests": 2, "max_total_tokens": 50}, {"max_requests": -1})
        asked = DecideRequest(request.id, "", choice, more if kind == "budget" else None, choice == "answer" or None)
        if world.chance(0.3 if choice == "approve" else 0.02):
            asked = DecideRequest(request.id, "", choice, {"edit": next(world.numbers)}, pass_on=True)
        try:
            checks.check_shape(request, asked)
            grant = checks.read_grant(asked.args) if asked.args and not asked.pass_on else None
        except RetinueError:
            return
        if checks.may_decide(CATALOG, person, request) and request.is_alive(world.now):
            decision = Decision(f"decision-{next(world.numbers)}", choice, person, grant=grant)
            if asked.pass_on:
                terms = ApprovalPolicy((pick(*CATALOG.people, *CATALOG.groups),), pick(20, 60))
                decision = replace(decision, args=to_json(asked.args), passed_on=terms)
            self.callers.append((request, decision))
            world.command(Decide(request.session, request.opening.task, decision))
