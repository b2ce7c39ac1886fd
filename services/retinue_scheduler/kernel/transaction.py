"""The work on one command."""

from retinue_proto.commands import Letter
from retinue_proto.events import Event
from retinue_scheduler.kernel.apply import apply_event
from retinue_scheduler.kernel.state import Session, State


class Transaction:
    """Each event is applied as it is emitted, so the next one is decided on the state that a replay will see."""

    __slots__ = ("events", "letters", "now", "session", "state", "touched", "unsettled")

    def __init__(self, state: State, session: Session, now: float) -> None:
        self.state = state
        self.session = session
        self.now = now
        self.events: list[Event] = []
        self.letters: list[Letter] = []
        self.touched: dict[int, None] = {}  # Tasks whose effects may have changed, in order.
        self.unsettled: list[int] = []  # Tasks that may be able to move on by themselves.

    def emit(self, event: Event) -> None:
        apply_event(self.state, self.session, event, self.now)
        self.events.append(event)

    def touch(self, task: int) -> None:
        self.touched[task] = None
        self.unsettled.append(task)
