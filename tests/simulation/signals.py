"""Books of one session's signals. What was sent is taken from COMMANDS, and what was received from tasks' outcomes."""

from collections import defaultdict

from retinue_proto import events as ev
from retinue_proto import limits


class SignalBooks:
    def __init__(self):
        self.keys = set()
        self.unread = defaultdict(list)  # By name, oldest first.
        self.receivers = {}  # The name that each waits for, oldest first.

    def see_send(self, send, commit, verdict, is_open):
        """Call it before the events of its commit."""
        if send.key in self.keys:
            assert verdict.status == "ok" and not commit, "a signal was repeated, or its repeat refused"
            return "signal repeated"
        if not is_open:
            assert verdict.status == "stale", "a signal was lost: no session was there to take it"
            return "signal with no session"
        is_full = sum(map(len, self.unread.values())) >= limits.UNREAD_SIGNALS
        is_awaited = send.signal.name in self.receivers.values()
        if is_full and not (is_awaited or send.is_promised):
            assert verdict.status == "refused", "a session took too many signals"
            return "signal refused"
        assert verdict.status == "ok", "a signal was turned away"
        self.keys.add(send.key)
        self.unread[send.signal.name].append(send.signal.value)
        return "signal awaited" if is_awaited else "signal early"

    def record(self, event):
        match event:
            case ev.TaskCreated() if event.spec.kind == "signal":
                self.receivers[event.task] = event.spec.name
            case ev.OutcomeReached(task) if task in self.receivers and event.outcome.status == "completed":
                name = self.receivers[task]
                oldest = next(each for each, awaited in self.receivers.items() if awaited == name)
                assert task == oldest, "a signal passed an older receiver"
                assert self.unread[name][:1] == [event.outcome.result], "a signal was repeated, or came out of order"
                del self.unread[name][0], self.receivers[task]
            case ev.OutcomeReached() | ev.AbortMarked():
                self.receivers.pop(event.task, None)
            case ev.SignalTaken():
                assert event.task in self.receivers, "a signal was lost to a task that no longer waited"
            case ev.SessionClosed():
                for name in {*self.unread, *(signal.name for signal in event.signals)}:
                    left = [signal.value for signal in event.signals if signal.name == name]
                    assert left == self.unread[name], "a signal was lost or repeated when its session closed"

    def check_after_commit(self):
        assert not any(self.unread[name] for name in self.receivers.values()), "a signal was kept from its receiver"
