"""Whoever sends messages to threads and signals to sessions, with what a compiler then does for them."""

from msgspec.structs import replace

from kernel.chaos import SIGNALS
from retinue_proto.commands import DeleteThread, Post, Send
from retinue_proto.lines import thread_key
from retinue_proto.tasks import Signal

THREADS = thread_key("ann"), thread_key("ann"), thread_key("ann"), thread_key("bob")
POLICIES = "queue", "queue", "steer", "steer", "steer", "interrupt", "reject"
LIVE_SESSIONS = 6


class Senders:
    def __init__(self, world):
        self.world = world
        self.posts, self.sends = {}, []  # Posts by their ticket.

    def act(self, live):
        world, pick = self.world, self.world.chaos.pick
        if world.has_threads and len(live) < LIVE_SESSIONS and world.chance(0.5):
            self.write()
        if self.posts and world.fault("message sent again"):
            post = pick(*list(self.posts.values())[-5:])
            if world.chance(0.5):
                self.post(post.start, post.when_busy)
            else:
                world.command(replace(post, records_refusal=world.chance(0.5)))
        if world.has_threads and world.fault("deletion asked for"):
            deletion = DeleteThread(pick(*THREADS), f"nonce-{next(world.numbers)}")
            world.command(deletion)
            world.delayed.append((lambda: world.command(deletion),))  # As when its verdict is slow.
        for _ in range(pick(0, 0, 1, 3) if world.has_signals and world.starts else 0):
            self.signal(pick(*live) if live and world.chance(0.9) else pick(*world.starts), pick(*SIGNALS))
        if self.sends and world.fault("signal sent again"):
            world.command(replace(pick(*self.sends[-8:]), is_promised=world.chance(0.5)))

    def write(self):
        world, pick, number = self.world, self.world.chaos.pick, next(self.world.numbers)
        session = f"message-{number}"
        if world.starts and world.fault("id of another request"):
            session = pick(*world.starts, *(post.start.session for post in self.posts.values()))
        start = world.new_start(session)
        # Only a node or a call has a `timeout` of its own. A job's is among its limits.
        root = replace(world.chaos.agent(), timeout=None, capacity=start.root.capacity)
        self.post(replace(start, fingerprint=b"%d." % number, root=root, line=pick(*THREADS)), pick(*POLICIES))

    def post(self, start, when_busy):
        world, ticket = self.world, next(self.world.numbers)
        post = self.posts[ticket] = Post(start.line, start, when_busy, f"nonce-{ticket}", world.chance(0.2))
        world.command(post, self, ticket, is_retried=True)

    def take_verdict(self, ticket, verdict):
        start = self.posts[ticket].start
        if not verdict.problem:
            self.world.command(start)
        elif verdict.problem.code == "busy" and self.world.chance(0.3):
            self.world.command(start.refusal(verdict.problem))

    def signal(self, session, name):
        number = next(self.world.numbers)
        self.sends.append(Send(session, Signal(name, b"%d" % number), f"key-{number}"))
        self.world.command(self.sends[-1])

    def satisfy_receivers(self, live):
        for session in live:
            for name in dict.fromkeys(self.world.auditor.books[session].signals.receivers.values()):
                self.signal(session, name)
